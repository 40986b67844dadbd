// Every peak is treated as a Gaussian, and lengths are counted in its standard deviations along the path that is
// sampled: across a pixel, or with the spindle.
#include "runtime/diffraction/sampling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {
namespace {

/// The midpoint rule with this step sums a whole Gaussian to 1e-10. Where an edge cuts it, the error is at most
/// step² / 24 times its steepest slope, which is 0.8 % of the whole.
constexpr double max_subpixel_sigmas = 0.9;
/// The fringes of N cells have at most N periods in an index. Sampling them is as hard as sampling this σ, in periods.
constexpr double fringe_sigma = 0.6;
/// Fringes never fade, so any outline of a spot cuts some. That error goes as the square of the step in periods, over
/// the number of fringes in the spot. This times the root of a pixel's periods keeps it under 1 % (measured).
constexpr double fringe_subpixels = 6;
/// A halo, 1 / (1 + v²)², gets the steps of a Gaussian of this σ. That keeps the sum of any 3 x 3 pixels to 1 %.
constexpr double halo_sigma = 0.2;

/// Chebyshev's quadrature, whose weights are equal, on [−1, 1].
struct ChebyshevRule {
  std::size_t count;
  std::array<double, 6> nodes;
  /// Over so many σ, it is right to 0.5 % also for a partial whose centre lies 4 σ outside the oscillation. Evenly
  /// spaced steps would have to be four times as many.
  double max_sigmas;
};
constexpr std::array<ChebyshevRule, 4> rules{
    {{1, {0}, 0.08},
     {2, {-0.5773502691896258, 0.5773502691896258}, 0.5},
     {4, {-0.7946544722917661, -0.1875924740850799, 0.1875924740850799, 0.7946544722917661}, 1.2},
     {6,
      {-0.8662468181078206, -0.4225186537611115, -0.2666354015167047, 0.2666354015167047, 0.4225186537611115,
       0.8662468181078206},
      2.1}}};
constexpr double max_sectors = 32;  // The kernels keep one bit for each.

/// Measures a step in q, in the frame of the crystal at the spindle angle 0, against its narrowest peak.
class PeakMetric {
 public:
  PeakMetric(const Shot& shot, bool with_haloes) {
    const PeakShapes shapes = peak_shapes(shot, with_haloes);
    const bool has_bragg = !with_haloes || shot.diffuse->bragg;
    if (has_bragg && shot.crystal.shape == Shape::square) fringes_ = (1 / fringe_sigma) * shapes.bragg;
    if (has_bragg && !fringes_) gaussians_.push_back(std::sqrt(2 * std::numbers::ln2) * shapes.bragg);
    for (const Mat3& halo : shapes.haloes) gaussians_.push_back((1 / halo_sigma) * halo);
  }

  bool has_fringes() const { return fringes_.has_value(); }

  double sigmas(Vec3 step) const {
    const Vec3 periods = fringes_.value_or(zero_matrix) * step;
    double most = std::abs(periods.x) + std::abs(periods.y) + std::abs(periods.z);
    for (const Mat3& gaussian : gaussians_) most = std::max(most, length(gaussian * step));
    return most;
  }

 private:
  std::optional<Mat3> fringes_;
  std::vector<Mat3> gaussians_;
};

/// A point of the detector, for the shortest wavelength.
struct Probe {
  Vec3 q;                     // No longer than the resolution limit.
  Vec3 fast_step, slow_step;  // What a pixel adds to it.
};

/// A grid on each panel, and the point where its pixels look largest.
std::vector<Probe> probes_of(const Shot& shot) {
  const Beam& beam = shot.beam;
  const Detector& detector = shot.detector;
  double wavelength = HUGE_VAL;
  for (const Source& source : beam.sources)
    wavelength = std::min(wavelength, beam.wavelength_offset + beam.wavelength_scale * source.wavelength);
  const double width = detector.panel_width * detector.pixel_size_mm;
  const double height = detector.panel_height * detector.pixel_size_mm;
  const int intervals = std::max(1, static_cast<int>(8 / std::sqrt(detector.panels.size())));

  std::vector<Probe> probes;
  for (const Panel& panel : detector.panels) {
    const PlacedPanel placed = place_panel(panel);
    const Vec3 origin = to_vec3(placed.origin), fast = to_vec3(placed.fast), slow = to_vec3(placed.slow);
    const auto add = [&](double x, double y) {
      const Vec3 place = origin + x * fast + y * slow;
      const Vec3 ray = unit(place);
      const Mat3 to_q = (detector.pixel_size_mm / (length(place) * wavelength)) * (Mat3{} - outer(ray, ray));
      const Vec3 q = (ray - unit(beam.direction)) / wavelength;
      probes.push_back({q / std::max(1.0, length(q) * shot.crystal.d_min.value_or(0)), to_q * fast, to_q * slow});
    };
    add(std::clamp(-dot(origin, fast), 0.0, width), std::clamp(-dot(origin, slow), 0.0, height));
    for (int i = 0; i <= intervals; ++i) {
      for (int j = 0; j <= intervals; ++j) add(width * i / intervals, height * j / intervals);
    }
  }
  return probes;
}

/// The most σ that a pixel's edge and the whole oscillation span anywhere.
struct Spans {
  double pixel = 0, oscillation = 0;
};

Spans spans_of(const Shot& shot, const PeakMetric& metric) {
  constexpr double degrees_between_looks = 10;
  const Rotation spin = shot.rotation.value_or(Rotation{});
  const Vec3 axis = unit(spin.axis);
  const double range = std::clamp(spin.range_deg, -360.0, 360.0);
  const int looks = 1 + static_cast<int>(std::abs(range) / degrees_between_looks);
  const std::vector<Probe> probes = probes_of(shot);
  Spans spans;
  for (int look = 0; look < looks; ++look) {
    const Mat3 back = rotation(-degree * (spin.start_deg + (look + 0.5) * range / looks) * axis);
    for (const Probe& probe : probes) {
      spans.pixel =
          std::max({spans.pixel, metric.sigmas(back * probe.fast_step), metric.sigmas(back * probe.slow_step)});
      spans.oscillation =
          std::max(spans.oscillation, std::abs(spin.range_deg) * degree * metric.sigmas(back * cross(axis, probe.q)));
    }
  }
  return spans;
}

int oversample_for(double sigmas, const PeakMetric& metric) {
  // Fringes leave no pixel dark, so every pixel pays for its subpixels.
  const int limit = metric.has_fringes() ? limits::oversample : limits::automatic_oversample;
  const double for_fringes = metric.has_fringes() ? fringe_subpixels * std::sqrt(sigmas * fringe_sigma) : 0;
  const double needed = std::ceil(std::max({sigmas / max_subpixel_sigmas, for_fringes, 1.0}));
  if (!(needed <= limit)) {
    refuse("detector.oversample",
           fmt::format("these peaks need {:.0f} subpixels along a pixel's edge, past the limit of {}; give smaller "
                       "domains{}, or state the sampling",
                       needed, limit, metric.has_fringes() ? " or a Gaussian shape" : " or a beam.divergence_mrad"));
  }
  return static_cast<int>(needed);
}

void sample_oscillation(Sampling& sampling, const Shot& shot, double sigmas) {
  const ChebyshevRule& rule =
      *std::find_if(rules.begin(), rules.end() - 1, [&](const ChebyshevRule& one) { return sigmas <= one.max_sigmas; });
  const double intervals = std::max(1.0, std::ceil(sigmas / rule.max_sigmas));
  const double in_sector = std::ceil(intervals / max_sectors), sectors = std::ceil(intervals / in_sector);
  const double steps = sectors * in_sector * static_cast<double>(rule.count);
  const std::size_t blocks = shot.mosaic ? shot.mosaic->blocks.size() : 1;
  if (!(steps * static_cast<double>(blocks) <= limits::orientations)) {
    refuse("rotation.steps",
           fmt::format("these peaks need {:.0f} steps, which times {} mosaic blocks is past the limit of {}; give a "
                       "smaller range_deg or smaller domains, or state the steps",
                       steps, blocks, limits::orientations));
  }
  sampling.sectors = static_cast<int>(sectors);
  sampling.offsets_deg.clear();
  const double width = shot.rotation.value_or(Rotation{}).range_deg / (sectors * in_sector);
  for (int interval = 0; interval < in_sector; ++interval) {
    for (const double node : std::span(rule.nodes).first(rule.count))
      sampling.offsets_deg.push_back(width * (interval + (node + 1 - in_sector) / 2));
  }
}

}  // namespace

bool states_sampling(const Shot& shot) {
  return shot.detector.oversample > 0 && (!shot.rotation || shot.rotation->steps > 0);
}

Sampling choose_sampling(const Shot& shot) {
  Sampling sampling{.oversample = shot.detector.oversample, .sectors = shot.rotation ? shot.rotation->steps : 1};
  if (states_sampling(shot)) return sampling;
  const PeakMetric metric(shot, shot.diffuse.has_value());
  const Spans spans = spans_of(shot, metric);
  if (sampling.oversample == 0) sampling.oversample = oversample_for(spans.pixel, metric);
  if (sampling.sectors == 0) sample_oscillation(sampling, shot, spans.oscillation);
  return sampling;
}

Sampling sampling_of(const Shot& shot) {
  validate(shot);
  if (!takes_spot_path(shot, {})) return choose_sampling(shot);
  return {
      .oversample = shot.detector.oversample, .sectors = shot.rotation ? shot.rotation->steps : 1, .is_by_spot = true};
}

double finest_resolution(const Beam& beam, const Detector& detector) {
  const Shot shot{
      .beam = beam, .crystal = {.unit_cell = {1, 1, 1, 90, 90, 90}, .ncells = {1, 1, 1}}, .detector = detector};
  validate_geometry(shot);
  double longest = 0;
  for (const Probe& probe : probes_of(shot)) longest = std::max(longest, length(probe.q));
  return 1 / longest;
}

int mosaic_blocks_for(const Shot& shot, double spread_deg) {
  constexpr double max_pairs = 250;
  validate_geometry(shot);
  check("mosaic.spread_deg", spread_deg, Rule::positive);
  const PeakMetric metric(shot, false);
  double reach = 0;  // Of a block's turn about one axis, r.m.s., in σ.
  for (const Probe& probe : probes_of(shot)) {
    for (const Vec3& axis : Mat3{}.row)
      reach = std::max(reach, spread_deg * degree / std::numbers::sqrt3 * metric.sigmas(cross(axis, probe.q)));
  }
  // The blocks spread a reflection over a disc, which their peaks should cover.
  return 2 * static_cast<int>(std::min(max_pairs, std::ceil(2 * (1 + reach) * (2 + reach))));
}

}  // namespace ewald::diffraction
