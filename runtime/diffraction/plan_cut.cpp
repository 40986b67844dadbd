// How much of each peak's tail the image can do without. Any one pixel bounds the image's largest value from below, so
// the host samples the detector for a bright one and sums it in full. Finding none only costs time.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "codelets/diffraction/scalar.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {
namespace {

using namespace scalar;

constexpr double tolerance = 1e-10;  // Of the largest pixel, for all the steps that one pixel leaves out.
constexpr std::size_t max_samples = 1024;
constexpr std::size_t pixels_per_sample = 16;

PixelLanes pixel_at(const Scene& scene, std::uint32_t pixel) {
  const PixelAddress address = address_of(scene, pixel);
  return {scene.panel + address.panel, 1.0 * address.fast, 1.0 * address.slow, true, {0}};
}

/// The i-th of a sequence that covers the pixels evenly.
std::uint32_t sampled_pixel(std::size_t i, std::size_t pixels) {
  const double turns = (i + 1.0) * (std::numbers::phi - 1);
  return static_cast<std::uint32_t>((turns - std::floor(turns)) * (pixels - 1.0));
}

/// Roughly log2 of the pixel's value, from one band and one spindle angle.
double promise_of(const Scene& scene, const PixelLanes& pixel) {
  const Band& band = scene.band[scene.bands / 2];
  const Ray<double> ray = ray_to(scene, frame_of<double>(*pixel.panel), pixel, 0.5, 0.5, 0);
  const Vector<double> scattered = ray.direction - band.direction;
  if (std::sqrt(dot(scattered, scattered)) * band.inverse_wavelength * scene.d_min > 1) return -HUGE_VAL;
  const Segment segment = segment_of(scene, scene.angle[scene.angles / 2], scattered, band.inverse_wavelength);
  const double closest = closest_approach(segment, band.half_width / 2);
  double promise = -HUGE_VAL;
  each_distinct(segment.index, closest < widest_cut, [&](const Vector<std::int32_t>& index, bool /*unused*/) {
    promise = std::log2(std::abs(scene.square[row_at(scene, index)])) - closest;
  });
  return promise;
}

double bright_value(const Scene& scene, std::size_t pixels) {
  std::array<std::pair<double, std::uint32_t>, 2> best{{{-HUGE_VAL, 0}, {-HUGE_VAL, 0}}};
  for (std::size_t i = 0; i < std::min(max_samples, pixels / pixels_per_sample); ++i) {
    const std::uint32_t pixel = sampled_pixel(i, pixels);
    best[1] = std::max(best[1], {promise_of(scene, pixel_at(scene, pixel)), pixel});
    if (best[1] > best[0]) std::swap(best[0], best[1]);
  }
  double brightest = 0;
  for (const auto& [promise, pixel] : best) {
    double value = 0;
    const Targets targets{.first_pixel = pixel, .image = &value};
    const PixelLanes lanes = pixel_at(scene, pixel);
    sum_bands<Profile::gaussian, Output::image>(scene, targets, lanes);
    brightest = std::max(brightest, std::abs(value));
  }
  return brightest;
}

/// At least the value of a pixel whose every step has W z 2^(−|v|²) = 1. P and C are at most 1.
double unit_pixel(const Plan& plan) {
  const Settings& settings = plan.settings;
  double distance = HUGE_VAL;
  for (const PlacedPanel& panel : plan.panels) distance = std::min(distance, distance_of(panel));
  const double area =
      settings.solid_angle == SolidAngle::inverse_square ? 1e6 : settings.pixel_size * settings.pixel_size;
  return settings.normalisation * settings.bragg.height * area / (distance * distance) * settings.oversample *
         settings.oversample * settings.layers * settings.angles * settings.blocks;
}

/// Of a sample of pixels: the share that may be bright, and of those pixels' bands and angles the share that may be.
struct BrightShares {
  double pixels, segments;
};

BrightShares bright_shares(const Scene& scene, std::size_t pixels) {
  constexpr int samples = 32;
  constexpr int max_bands = 16;  // Others are passed over, so that the time does not grow with the spectrum.
  const int step = (scene.bands - 1) / max_bands + 1;
  double bright = 0, segments = 0, bright_segments = 0;
  for (int i = 0; i < samples; ++i) {
    const PixelLanes pixel = pixel_at(scene, sampled_pixel(i, pixels));
    if (!may_be_bright(scene, pixel)) continue;
    ++bright;
    for (int b = i % step; b < scene.bands; b += step) {
      segments += std::min(scene.angles, 32);
      bright_segments += std::popcount(bright_angles(scene, pixel, cone_of(scene, pixel, 1), scene.band[b]));
    }
  }
  return {bright / samples, segments > 0 ? bright_segments / segments : 0};
}

Matrix<float> rough_matrix(const Matrix<double>& m) { return {narrowed(m.x), narrowed(m.y), narrowed(m.z)}; }

/// The scene must not be used afterwards, since its crystal moves.
void plan_pool(Plan& plan, const Scene& scene) {
  const IndexBox& box = scene.box;
  const Vector<double> half_extent = scaled(box.extent, 0.5);
  constexpr double furthest_summed = 1.5;  // From the middle of a segment, in any index.
  const auto root = [](double cut) { return static_cast<float>(std::sqrt(std::max(cut, 0.0))); };
  plan.settings.rough = {.shape = rough_matrix(scene.bragg.shape),
                         .sure_offset = narrowed(scene.sure_offset),
                         .edges = narrowed(scene.edges),
                         .table_centre = narrowed(box.low + half_extent),
                         .table_reach = narrowed(half_extent + scaled(Vector<double>{1, 1, 1}, furthest_summed)),
                         .radius = root(scene.cut),
                         .default_radius = root(cut_for(scene, scene.square[box.rows])),
                         .stretch = static_cast<float>(scene.stretch),
                         .mosaic_angle = static_cast<float>(scene.mosaic_angle),
                         .d_min = static_cast<float>(scene.d_min)};
  std::vector<RoughOrientation> rough;
  rough.reserve(scene.angles * (scene.blocks + std::size_t{1}));
  for (int i = 0; i < scene.angles * scene.blocks; ++i) rough.push_back({rough_matrix(scene.orientation[i].to_index)});
  for (int k = 0; k < scene.angles; ++k) rough.push_back({rough_matrix(scene.angle[k].to_index)});
  plan.settings.sections.rough_orientations = plan.crystal.add(rough);
}

}  // namespace

void plan_screening(Plan& plan, const Shot& shot) {
  constexpr double nearly_all = 0.85;   // Of the pixels. Listing them then costs more than it saves.
  constexpr double max_segments = 0.6;  // Above this share, testing each band and angle first does.
  Settings& settings = plan.settings;
  const Scene scene = host_scene(plan, shot);
  const bool can_sample = !shot.structure_factors.state()->values.values.empty();
  const bool has_several = scene.bands * std::int64_t{scene.angles} > 1;
  const BrightShares shares =
      can_sample && (scene.list == nullptr || has_several) ? bright_shares(scene, shot.pixel_count()) : BrightShares{};
  const double segments_of_test = 1.0 * scene.oversample * scene.oversample * scene.layers * scene.blocks;
  settings.screens_pixels = shares.pixels < nearly_all;
  settings.screens_bands = has_several && segments_of_test > 2 && shares.segments < max_segments;
  settings.pools_segments =
      !settings.screens_pixels && !settings.screens_bands && plan.has_separate_peaks && settings.combinations == 0;
  if (settings.pools_segments) plan_pool(plan, scene);
}

void set_cut(Settings& settings, double cut) {
  settings.cut = cut;
  // A peak that fades within r of its index leaves everything up to 1 − r from its neighbour's to that neighbour.
  const Mat3 from_peak = inverse(to_mat3(settings.bragg.shape));
  const auto sure = [&](int j) { return std::max(0.5, 1 - std::sqrt(cut) * length(from_peak.row[j])); };
  settings.sure_offset = {sure(0), sure(1), sure(2)};
}

void lower_cut(Plan& plan, const Shot& shot) {
  if (shot.pixel_count() < 64 * pixels_per_sample || shot.structure_factors.state()->values.values.empty()) return;
  const double bright = bright_value(host_scene(plan, shot), shot.pixel_count());
  if (!(bright > 0) || !std::isfinite(bright)) return;
  const StructureFactors::State& table = *shot.structure_factors.state();
  plan.settings.depth = std::log2(unit_pixel(plan) / (tolerance * bright));
  set_cut(plan.settings,
          std::clamp(std::log2(table.largest_square * table.largest_scale) + plan.settings.depth, 1.0, widest_cut));
}

}  // namespace ewald::diffraction
