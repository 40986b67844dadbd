#include "runtime/bragg/scale/merging_statistics.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "codelets/core/error.hpp"
#include "runtime/bragg/scale/paired_moments.hpp"

namespace ewald::bragg {
namespace {

struct Sums {
  void add(const MergedReflection& r, bool is_absent) {
    const double n = r.count;
    observations += r.count;
    unique += 1;
    present += is_absent ? 0 : 1;
    i_over_sigma += r.intensity / r.sigma;
    if (r.count < 2) return;
    intensities += n * r.mean;
    merge += r.deviations;
    meas += std::sqrt(n / (n - 1)) * r.deviations;
    pim += r.deviations / std::sqrt(n - 1);
    means.add(r.mean, r.variance / n);
    if (std::isnan(r.halves[0] + r.halves[1])) return;
    halves.add(r.halves[0], r.halves[1]);
    split += std::abs(r.halves[0] - r.halves[1]);
  }

  ShellStatistics figures(double d_max, double d_min) const {
    const double between = means.count > 1 ? means.xx / (means.count - 1) : NAN;
    // An R factor is a share of the signal, and has no meaning without one.
    const auto share = [](double deviations, double signal) { return signal > 0 ? deviations / signal : NAN; };
    return {d_max,
            d_min,
            observations,
            unique,
            present / possible,
            i_over_sigma / static_cast<double>(unique),
            share(merge, intensities),
            share(meas, intensities),
            share(pim, intensities),
            (between - means.mean_y) / (between + means.mean_y),
            halves.correlation(),
            share(std::sqrt(2.0) * split, halves.count * (halves.mean_x + halves.mean_y))};
  }

  std::size_t observations = 0, unique = 0;
  double present = 0, possible = 0, i_over_sigma = 0, intensities = 0, merge = 0, meas = 0, pim = 0, split = 0;
  PairedMoments means, halves;
};

}  // namespace

std::vector<double> equal_volume_edges(std::span<const MergedReflection> reflections, int shells) {
  if (reflections.empty() || shells < 1) throw InputError("statistics need a reflection and a shell");
  const auto [finest, coarsest] = std::minmax_element(reflections.begin(), reflections.end(),
                                                      [](const auto& a, const auto& b) { return a.d < b.d; });
  const double first = std::pow(coarsest->d * (1 + 1e-9), -3), last = std::pow(finest->d * (1 - 1e-9), -3);
  std::vector<double> edges;
  for (int i = 0; i <= shells; ++i) edges.push_back(1 / std::cbrt(first + (last - first) * i / shells));
  return edges;
}

std::vector<ShellStatistics> merging_statistics(std::span<const MergedReflection> reflections,
                                                const MergeSettings& settings, std::span<const double> edges) {
  if (edges.size() < 2 || !(edges.back() > 0) ||
      std::adjacent_find(edges.begin(), edges.end(), std::not_fn(std::greater{})) != edges.end()) {
    throw InputError("the edges of the shells must be at least two resolutions that fall and stay positive");
  }
  std::vector<Sums> shells(edges.size());
  const auto for_shells_of = [&](double d, const auto& take) {
    const std::size_t beyond = std::upper_bound(edges.begin(), edges.end(), d, std::greater{}) - edges.begin();
    if (beyond == 0 || beyond == edges.size()) return;
    take(shells[beyond - 1]);
    take(shells.back());
  };
  const model::SpaceGroup& group = settings.space_group;
  for (const MergedReflection& r : reflections)
    for_shells_of(r.d, [&](Sums& sums) { sums.add(r, group.is_absent(r.hkl)); });

  const Mat3 axes = group.symmetrized(settings.cell).axes(), reciprocal = inverse(axes);
  const Vec3 limits = Vec3{length(axes.row[0]), length(axes.row[1]), length(axes.row[2])} / edges.back();
  // A few stray indices must not cost minutes. Where next to nothing is measured, the volume is close enough.
  const bool is_sparse = (2 * limits.x + 1) * (2 * limits.y + 1) * (2 * limits.z + 1) > 2e7 + 1e3 * reflections.size();
  for (std::size_t i = 0; i + 1 < edges.size() && is_sparse; ++i) {
    const double points =
        4 * pi / 3 * (std::pow(edges[i + 1], -3) - std::pow(edges[i], -3)) * determinant(group.to_primitive() * axes);
    shells.back().possible += shells[i].possible = points / group.rotations().size() / (settings.anomalous ? 1 : 2);
  }
  for (int h = is_sparse ? 0 : -static_cast<int>(limits.x); h <= limits.x && !is_sparse; ++h) {
    for (int k = -static_cast<int>(limits.y); k <= limits.y; ++k) {
      for (int l = -static_cast<int>(limits.z); l <= limits.z; ++l) {
        const model::Miller hkl{h, k, l};
        if (!group.is_in_asymmetric_unit(hkl) || group.is_absent(hkl)) continue;
        const int count = settings.anomalous && !group.is_centric(hkl) ? 2 : 1;
        for_shells_of(1 / length(reciprocal * model::to_vector(hkl)), [count](Sums& sums) { sums.possible += count; });
      }
    }
  }
  std::vector<ShellStatistics> rows;
  for (std::size_t i = 0; i + 1 < edges.size(); ++i) rows.push_back(shells[i].figures(edges[i], edges[i + 1]));
  rows.push_back(shells.back().figures(edges.front(), edges.back()));
  return rows;
}

}  // namespace ewald::bragg
