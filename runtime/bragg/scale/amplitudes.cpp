#include "runtime/bragg/scale/amplitudes.hpp"

#include <algorithm>
#include <cmath>

namespace ewald::bragg {

MeanIntensity::MeanIntensity(std::span<const MergedReflection> reflections, const model::SpaceGroup& group) {
  constexpr std::size_t max_shells = 60, enough_shells = 10, min_in_shell = 40;
  struct Row {
    double volume, d, intensity, variance;  // The volume is 1/d³.
  };
  std::vector<Row> rows;
  for (const MergedReflection& own : reflections) {
    if (!group.is_absent(own.hkl)) rows.push_back({std::pow(own.d, -3), own.d, own.intensity, own.sigma * own.sigma});
  }
  if (rows.empty()) return;
  std::ranges::sort(rows, {}, &Row::d);
  const auto split = [&](std::size_t parts) {
    std::vector<std::span<const Row>> shells;
    auto first = rows.begin();
    for (std::size_t i = 1; i <= parts; ++i) {
      const double edge = std::lerp(rows.front().volume, rows.back().volume, 1.0 * i / parts);
      const auto end = std::partition_point(first, rows.end(), [&](const Row& row) { return row.volume >= edge; });
      if (end != first) shells.emplace_back(first, end);
      first = end;
    }
    return shells;
  };
  const auto is_small = [](std::span<const Row> shell) { return shell.size() < min_in_shell; };
  std::size_t count = std::clamp<std::size_t>(rows.size() / min_in_shell, 1, max_shells);
  while (count > enough_shells && std::ranges::any_of(split(count), is_small)) --count;
  // The corners of a detector may still leave the outermost shells nearly empty. They join their neighbours.
  std::vector<std::span<const Row>> shells;
  for (const std::span<const Row> shell : split(count)) {
    const bool joins = !shells.empty() && (is_small(shells.back()) || is_small(shell));
    if (joins)
      shells.back() = {shells.back().data(), shells.back().size() + shell.size()};
    else
      shells.push_back(shell);
  }
  for (const std::span<const Row> shell : shells) {
    double sum = 0, variance = 0;
    for (const Row& row : shell) {
      sum += row.intensity;
      variance += row.variance;
    }
    centres_.push_back((shell.front().d + shell.back().d) / 2);
    // A shell of noise may have a negative mean. Its standard error is what could hide there.
    means_.push_back(std::max(sum, std::sqrt(variance)) / static_cast<double>(shell.size()));
  }
}

double MeanIntensity::at(double d) const {
  if (means_.empty()) return 1;
  const std::size_t next = std::ranges::upper_bound(centres_, d) - centres_.begin();
  if (next == 0) return means_.front();
  if (next == means_.size()) return means_.back();
  return std::lerp(means_[next - 1], means_[next], (d - centres_[next - 1]) / (centres_[next] - centres_[next - 1]));
}

/// In units of sigma, the posterior of the amplitude x is exp(-(x² - h)² / 2), times x if it is acentric.
Amplitude french_wilson(double intensity, double sigma, double mean_intensity, bool is_centric) {
  constexpr double strong = 12, reach = 5.5;  // Sigmas.
  constexpr int steps = 40;
  const double h = intensity / sigma - sigma / (is_centric ? 2 * mean_intensity : mean_intensity);
  const double unit = std::sqrt(sigma);
  if (h > strong) return {unit * std::sqrt(h) * (1 - (is_centric ? 3 : 1) / (8 * h * h)), unit / (2 * std::sqrt(h))};
  const double min_miss = std::max(-h, 0.0);
  const double low = std::sqrt(std::max(h - reach, 0.0)), high = std::sqrt(h + std::hypot(min_miss, reach));
  double weights = 0, sum = 0, squares = 0;
  for (int i = 0; i < steps; ++i) {
    const double x = std::lerp(low, high, (i + 0.5) / steps), miss = x * x - h;
    const double weight = (is_centric ? 1 : x) * std::exp((min_miss - miss) * (min_miss + miss) / 2);
    weights += weight;
    sum += weight * x;
    squares += weight * x * x;
  }
  const double mean = sum / weights;
  return {unit * mean, unit * std::sqrt(squares / weights - mean * mean)};
}

}  // namespace ewald::bragg
