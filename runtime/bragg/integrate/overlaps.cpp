#include "runtime/bragg/integrate/overlaps.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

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

std::vector<ClosePair> find_close_pairs(std::span<const Reflection> reflections, const Radii& radii) {
  const double reach = reach_in_discs * radii.disc;
  std::vector<std::uint32_t> by_y(reflections.size());
  std::iota(by_y.begin(), by_y.end(), 0);
  std::ranges::sort(by_y, {}, [&](std::uint32_t i) { return reflections[i].y; });
  std::vector<ClosePair> pairs;
  for (auto first = by_y.begin(); first != by_y.end(); ++first) {
    const Reflection& own = reflections[*first];
    for (auto second = first + 1; second != by_y.end() && reflections[*second].y - own.y < reach; ++second) {
      const Reflection& other = reflections[*second];
      if (std::abs(other.x - own.x) >= reach || other.panel != own.panel) continue;
      const double distance = std::hypot(other.x - own.x, other.y - own.y);
      if (distance < reach) pairs.push_back({*first, *second, distance});
    }
  }
  return pairs;
}

std::vector<bool> find_overlaps(const FrameResult& frame, const Settings& settings) {
  const std::span<const Reflection> reflections = frame.reflections.span();
  std::vector<bool> spoilt(reflections.size());
  if (reflections.empty() || reflections.front().crystal == reflections.back().crystal) return spoilt;
  for (const auto [i, j, distance] : find_close_pairs(reflections, frame.radii)) {
    if (reflections[i].crystal == reflections[j].crystal) continue;
    if (is_spoilt(frame.measurements[i], frame.measurements[j], distance, frame.radii, settings)) spoilt[i] = true;
    if (is_spoilt(frame.measurements[j], frame.measurements[i], distance, frame.radii, settings)) spoilt[j] = true;
  }
  return spoilt;
}

}  // namespace ewald::bragg
