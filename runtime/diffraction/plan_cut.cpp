// How much of each peak's tail the image can do without. Any one pixel bounds the image's largest value from below, so
// the host samples the detector for a bright one and sums it in full. Finding none only costs time.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "codelets/diffraction/scalar.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {
namespace {

using namespace scalar;

constexpr double tolerance = 1e-10;  // Of the largest pixel, for all the steps that one pixel leaves out.
constexpr std::size_t most_samples = 1024;
constexpr std::size_t pixels_per_sample = 16;

PixelLanes pixel_at(const Scene& scene, std::uint32_t pixel) {
  const PixelAddress address = address_of(scene, pixel);
  return {scene.panel + address.panel, 1.0 * address.fast, 1.0 * address.slow, true, {0}};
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
  double position = 0;
  for (std::size_t i = 0; i < std::min(most_samples, pixels / pixels_per_sample); ++i) {
    position += std::numbers::phi - 1;
    position -= position >= 1 ? 1 : 0;
    const auto pixel = static_cast<std::uint32_t>(position * (pixels - 1.0));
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

}  // namespace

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
