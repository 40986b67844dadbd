#include "runtime/bragg/scale/intensity_statistics.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "runtime/bragg/scale/paired_moments.hpp"

namespace ewald::bragg {
namespace {

using Shell = std::vector<const MergedReflection*>;

/// Of those that are wanted, in equal numbers and from low resolution to high. An even sample bounds the time.
std::vector<Shell> shells_of(std::span<const MergedReflection> reflections, const auto& is_wanted) {
  constexpr std::size_t max_shells = 30, min_in_shell = 60, sample_size = 30'000;
  const std::size_t step = (reflections.size() / sample_size) | 1;  // An even one could keep to one parity of l.
  Shell all;
  for (std::size_t i = 0; i < reflections.size(); i += step) {
    if (is_wanted(reflections[i])) all.push_back(&reflections[i]);
  }
  std::ranges::sort(all, std::greater{}, &MergedReflection::d);
  const auto count = static_cast<std::ptrdiff_t>(std::min(all.size() / min_in_shell, max_shells));
  std::vector<Shell> shells;
  for (std::ptrdiff_t i = 0; i < count; ++i)
    shells.emplace_back(all.begin() + std::ssize(all) * i / count, all.begin() + std::ssize(all) * (i + 1) / count);
  return shells;
}

double mean_of(const Shell& shell, const auto& value_of) {
  double sum = 0;
  for (const MergedReflection* own : shell) sum += value_of(*own);
  return sum / static_cast<double>(shell.size());
}

double inv_d2_of(const MergedReflection& own) { return 1 / (own.d * own.d); }
double i_over_sigma_of(const MergedReflection& own) { return own.intensity / own.sigma; }
bool has_halves(const MergedReflection& own) { return !std::isnan(own.halves[0] + own.halves[1]); }

/// Differences of over five times their r.m.s. are left out, since a few strong reflections would decide it.
double cc_anom(std::span<const MergedReflection> reflections) {
  constexpr double max_deviations = 5;
  constexpr std::size_t min_pairs = 20;
  std::vector<std::pair<double, double>> differences;
  double squares = 0;
  for (std::size_t i = 1; i < reflections.size(); ++i) {
    const MergedReflection &plus = reflections[i - 1], &minus = reflections[i];
    if (plus.hkl != minus.hkl || !has_halves(plus) || !has_halves(minus)) continue;
    const auto [x, y] = differences.emplace_back(plus.halves[0] - minus.halves[0], plus.halves[1] - minus.halves[1]);
    squares += (x * x + y * y) / 2;
  }
  if (differences.size() < min_pairs) return NAN;
  const double limit = max_deviations * std::sqrt(squares / static_cast<double>(differences.size()));
  PairedMoments moments;
  for (const auto& [x, y] : differences) {
    if (std::max(std::abs(x), std::abs(y)) <= limit) moments.add(x, y);
  }
  return moments.correlation();
}

/// Nitrogen stands for the mean atom (International Tables C, table 6.1.1.4).
double scattering_factor(double inv_d2) {
  const double s2 = inv_d2 / 4;
  return 12.2126 * std::exp(-0.0057 * s2) + 3.1322 * std::exp(-9.8933 * s2) + 2.0125 * std::exp(-28.9975 * s2) +
         1.1663 * std::exp(-0.5826 * s2) - 11.529;
}

/// Wilson, Nature 150, 151 (1942). At lower resolution, atoms are not placed at random.
double wilson_b(std::span<const MergedReflection> reflections, const model::SpaceGroup& group) {
  constexpr double max_d = 4, min_i_over_sigma = 1, min_shells = 3;
  PairedMoments line;
  for (const Shell& shell : shells_of(
           reflections, [&](const MergedReflection& own) { return own.d < max_d && !group.is_absent(own.hkl); })) {
    const double mean = mean_of(shell, [](const MergedReflection& own) {
      return own.intensity / std::pow(scattering_factor(inv_d2_of(own)), 2);
    });
    if (mean > 0 && mean_of(shell, i_over_sigma_of) > min_i_over_sigma)
      line.add(mean_of(shell, inv_d2_of), std::log(mean));
  }
  return line.count >= min_shells && line.xy < 0 ? -2 * line.xy / line.xx : NAN;
}

}  // namespace

double mean_l(std::span<const MergedReflection> reflections, const model::SpaceGroup& group) {
  constexpr double min_i_over_sigma = 4, min_pairs = 100;
  constexpr std::size_t max_in_shell = 300;
  const auto is_wanted = [&](const MergedReflection& own) {
    return !group.is_centric(own.hkl) && !group.is_absent(own.hkl);
  };
  double pairs = 0, sum = 0;
  for (const Shell& shell : shells_of(reflections, is_wanted)) {
    if (mean_of(shell, i_over_sigma_of) < min_i_over_sigma) break;
    for (std::size_t i = 0; i < shell.size(); i += shell.size() / max_in_shell + 1) {
      for (int axis = 0; axis < 3; ++axis) {
        // An even step keeps a centring or a pseudo-translation out of it. R needs a step of 3.
        model::Miller hkl = shell[i]->hkl;
        hkl[axis] += group.centring() == 'R' ? 3 : 2;
        hkl = group.reduce(hkl).hkl;
        const auto other = std::ranges::lower_bound(reflections, hkl, {}, &MergedReflection::hkl);
        if (other == reflections.end() || other->hkl != hkl || hkl == shell[i]->hkl || !is_wanted(*other)) continue;
        const double a = std::max(shell[i]->intensity, 0.0), b = std::max(other->intensity, 0.0);
        if (!(a + b > 0)) continue;
        pairs += 1;
        sum += std::abs(a - b) / (a + b);
      }
    }
  }
  return pairs >= min_pairs ? sum / pairs : NAN;
}

IntensityStatistics intensity_statistics(const MergeResult& result, const model::SpaceGroup& group) {
  return {cc_anom(result.reflections), result.error_c > 0 ? 1 / (result.error_a * result.error_c) : NAN,
          wilson_b(result.reflections, group), mean_l(result.reflections, group)};
}

std::vector<double> r_meas_by_frame(const MergeResult& result, const model::SpaceGroup& group, std::size_t run) {
  constexpr std::size_t sample_size = 200'000;
  std::vector<double> deviations((result.scales.size() + run - 1) / run), sums(deviations.size());
  for (std::size_t i = 0; i < result.observations.size(); i += result.observations.size() / sample_size + 1) {
    const ScaledObservation& own = result.observations[i];
    const auto [hkl, isym] = group.reduce({own.hkl.h, own.hkl.k, own.hkl.l});
    const std::span mates(std::ranges::lower_bound(result.reflections, hkl, {}, &MergedReflection::hkl),
                          std::ranges::upper_bound(result.reflections, hkl, {}, &MergedReflection::hkl));
    if (mates.empty()) continue;
    const MergedReflection& merged = mates.front().is_friedel_mate == (isym % 2 == 0) ? mates.front() : mates.back();
    if (merged.count < 2) continue;
    deviations[own.crystal / run] +=
        std::sqrt(merged.count / (merged.count - 1.0)) * std::abs(own.intensity - merged.intensity);
    sums[own.crystal / run] += merged.intensity;
  }
  for (std::size_t i = 0; i < sums.size(); ++i) deviations[i] = sums[i] > 0 ? deviations[i] / sums[i] : NAN;
  return deviations;
}

/// The shells' values are first made to fall, by pooling neighbours that rise, so that an ice ring ends nothing.
std::optional<double> cc_half_limit(std::span<const MergedReflection> reflections) {
  constexpr double min_cc_half = 0.3;
  struct Pool {
    double shells, cc_half_sum, first_inv_d2, last_inv_d2;
    double mean() const { return cc_half_sum / shells; }
  };
  std::vector<Pool> pools;
  for (const Shell& shell : shells_of(reflections, has_halves)) {
    PairedMoments halves;
    for (const MergedReflection* own : shell) halves.add(own->halves[0], own->halves[1]);
    if (std::isnan(halves.correlation())) continue;
    const double inv_d2 = mean_of(shell, inv_d2_of);
    Pool pool{1, halves.correlation(), inv_d2, inv_d2};
    for (; !pools.empty() && pools.back().mean() < pool.mean(); pools.pop_back())
      pool = {pool.shells + pools.back().shells, pool.cc_half_sum + pools.back().cc_half_sum, pools.back().first_inv_d2,
              inv_d2};
    pools.push_back(pool);
  }
  const auto below = std::ranges::find_if(pools, [](const Pool& pool) { return pool.mean() < min_cc_half; });
  if (below == pools.begin() || below == pools.end()) return {};
  const Pool& above = below[-1];
  const double share = (above.mean() - min_cc_half) / (above.mean() - below->mean());
  return 1 / std::sqrt(std::lerp(above.last_inv_d2, below->first_inv_d2, share));
}

}  // namespace ewald::bragg
