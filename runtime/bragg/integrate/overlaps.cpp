#include "runtime/bragg/integrate/overlaps.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>

namespace ewald::bragg {
namespace {

constexpr double disc_in_sigmas = 3;  // Its radius over the standard deviation of a spot.
constexpr double reach_in_discs = 2;
constexpr double max_added_sigmas = 0.3;

/// How far from its centre a measurement takes counts at full weight. A fit does so while its spot is above the
/// background.
double counting_radius(const Measurement& own, const Radii& radii, Mode mode) {
  if (mode == Mode::boxsum) return radii.disc;
  const double sigma = radii.disc / disc_in_sigmas;
  const double peak = own.i_prf / (2 * pi * sigma * sigma), background = std::max(own.background, 0.1F);
  return std::min<double>(sigma * std::sqrt(2 * std::log(2 + std::max(peak, 0.0) / background)), radii.disc);
}

bool is_spoilt(const Measurement& own, const Measurement& neighbour, double distance, const Radii& radii,
               const Settings& settings) {
  const double sigma = radii.disc / disc_in_sigmas;
  double radius = counting_radius(own, radii, settings.mode);
  if (settings.overlap && settings.mode != Mode::boxsum) radius = std::min(radius, distance / 2);
  const double share = std::erfc((distance - radius) / (std::sqrt(2.0) * sigma)) / 2;
  if (std::isnan(own.i_prf)) return false;
  if (std::isnan(neighbour.i_prf)) return distance < radii.disc;  // It may be saturated.
  return share * neighbour.i_prf > max_added_sigmas * own.sigma_prf;
}

}  // namespace

std::vector<bool> find_overlaps(const FrameResult& frame, const Settings& settings) {
  const std::span<const Reflection> reflections = frame.reflections.span();
  const std::span<const Measurement> measurements = frame.measurements.span();
  const Radii& radii = frame.radii;
  std::vector<bool> spoilt(reflections.size());
  if (reflections.empty() || reflections.front().crystal == reflections.back().crystal) return spoilt;
  const double reach = reach_in_discs * radii.disc;
  std::vector<std::uint32_t> by_y(reflections.size());
  std::iota(by_y.begin(), by_y.end(), 0);
  std::ranges::sort(by_y, {}, [&](std::uint32_t i) { return reflections[i].y; });
  for (std::size_t first = 0; first < by_y.size(); ++first) {
    const std::uint32_t i = by_y[first];
    for (std::size_t second = first + 1; second < by_y.size(); ++second) {
      const std::uint32_t j = by_y[second];
      const double x = reflections[j].x - reflections[i].x, y = reflections[j].y - reflections[i].y;
      if (y > reach) break;
      if (std::abs(x) > reach || reflections[i].crystal == reflections[j].crystal ||
          reflections[i].panel != reflections[j].panel)
        continue;
      const double distance = std::hypot(x, y);
      if (is_spoilt(measurements[i], measurements[j], distance, radii, settings)) spoilt[i] = true;
      if (is_spoilt(measurements[j], measurements[i], distance, radii, settings)) spoilt[j] = true;
    }
  }
  return spoilt;
}

}  // namespace ewald::bragg
