#include "runtime/pipeline/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ewald::pipeline {
namespace {

std::size_t shell_of(double d, std::span<const double> edges) {
  const auto inner = edges.subspan(1, edges.size() - 2);
  return std::ranges::lower_bound(inner, d, std::greater()) - inner.begin();
}

/// Merging leaves the scale and the B factor open. They come from the shells' totals, each weighted by its true one.
double r_factor_of(const Comparison& comparison, std::span<const double> inv_d2, std::span<const std::size_t> shells) {
  const Pairs& pairs = comparison.intensities;
  struct Totals {
    double truth = 0, found = 0, inv_d2 = 0;
  };
  std::vector<Totals> totals(comparison.shells.size());
  for (std::size_t i = 0; i < shells.size(); ++i) {
    totals[shells[i]].truth += pairs.truth[i];
    totals[shells[i]].found += pairs.found[i];
    totals[shells[i]].inv_d2 += pairs.truth[i] * inv_d2[i];
  }
  double weights = 0, x = 0, y = 0, xx = 0, xy = 0;
  for (const Totals& own : totals) {
    if (!(own.truth > 0 && own.found > 0)) continue;
    const double log_ratio = std::log(own.truth / own.found);
    weights += own.truth;
    x += own.inv_d2;
    y += own.truth * log_ratio;
    xx += own.inv_d2 * own.inv_d2 / own.truth;
    xy += own.inv_d2 * log_ratio;
  }
  const double slope = (weights * xy - x * y) / (weights * xx - x * x);
  double misses = 0, total = 0;
  for (std::size_t i = 0; i < shells.size(); ++i) {
    misses += std::abs(pairs.found[i] * std::exp(y / weights + slope * (inv_d2[i] - x / weights)) - pairs.truth[i]);
    total += pairs.truth[i];
  }
  return misses / total;
}

void compare_intensities(const Truth& truth, const bragg::MergeResult& merged, std::span<const double> edges,
                         Comparison& comparison) {
  const std::span<const model::Miller> listed = truth.factors.hkl.span();
  const bragg::MergedReflection* before = nullptr;
  std::vector<double> inv_d2;
  std::vector<std::size_t> shells;
  for (const bragg::MergedReflection& found : merged.reflections) {
    const auto row = static_cast<std::size_t>(std::ranges::lower_bound(listed, found.hkl) - listed.begin());
    if (row == listed.size() || listed[row] != found.hkl) continue;  // A systematic absence.
    const double intensity = truth.intensity(row, found.is_friedel_mate);
    comparison.intensities.add(intensity, found.intensity);
    inv_d2.push_back(1 / (found.d * found.d));
    comparison.shells[shells.emplace_back(shell_of(found.d, edges))].intensities.add(intensity, found.intensity);
    if (before != nullptr && before->hkl == found.hkl) {
      comparison.anomalous_differences.add(truth.intensity(row, false) - intensity,
                                           before->intensity - found.intensity);
    }
    before = &found;
  }
  comparison.r_factor = r_factor_of(comparison, inv_d2, shells);
}

void measure_single_observations(const Truth& truth, const Harvest& harvest, std::span<const double> edges,
                                 Comparison& comparison) {
  const Mat3 reciprocal = inverse(truth.structure.cell.axes());
  constexpr double min_partiality = 0.5;
  std::vector<double> counts(comparison.shells.size());
  for (const auto& block : harvest.observations.blocks()) {
    for (const bragg::ReflectionCollector::Row& one : block) {
      if (one.partiality < min_partiality || !(one.sigma_prf > 0)) continue;
      const std::size_t shell = shell_of(1 / length(reciprocal * one.hkl.vector()), edges);
      comparison.shells[shell].single_i_over_sigma += one.i_prf / one.sigma_prf;
      ++counts[shell];
    }
  }
  for (std::size_t shell = 0; shell < counts.size(); ++shell)
    comparison.shells[shell].single_i_over_sigma /= counts[shell];
}

std::vector<Mat3> lattice_rotations(const density::Structure& structure) {
  constexpr double max_obliquity_deg = 3;
  std::vector<Mat3> changes = structure.space_group.alternative_indexings(structure.cell, max_obliquity_deg);
  changes.emplace_back();
  std::vector<Mat3> all;
  for (const Mat3& change : changes) {
    for (const Mat3& rotation : structure.space_group.rotations()) all.push_back(change * rotation);
  }
  return all;
}

/// The angle of the rotation in the map from one set of axes to the other, whose stretch is small.
double degrees_between(const Mat3& from, const Mat3& to) {
  const Mat3 m = inverse(from) * to;
  const Vec3 twice_sine{m.row[1].z - m.row[2].y, m.row[2].x - m.row[0].z, m.row[0].y - m.row[1].x};
  return std::atan2(length(twice_sine), dot(m, Mat3{}) - 1) / degree;
}

}  // namespace

double Pairs::correlation() const {
  const auto mean_of = [](const std::vector<double>& values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  };
  const double true_mean = mean_of(truth), found_mean = mean_of(found);
  double product = 0, true_square = 0, found_square = 0;
  for (std::size_t i = 0; i < truth.size(); ++i) {
    const double x = truth[i] - true_mean, y = found[i] - found_mean;
    product += x * y;
    true_square += x * x;
    found_square += y * y;
  }
  return product / std::sqrt(true_square * found_square);
}

double Pairs::found_over_truth() const {
  return std::accumulate(found.begin(), found.end(), 0.0) / std::accumulate(truth.begin(), truth.end(), 0.0);
}

Comparison compare(const Truth& truth, const Beamline& beamline, const Harvest& harvest,
                   const bragg::MergeResult& merged, std::span<const double> edges) {
  Comparison comparison;
  if (edges.size() >= 2) {
    comparison.shells.resize(edges.size() - 1);
    compare_intensities(truth, merged, edges, comparison);
    measure_single_observations(truth, harvest, edges, comparison);
  }
  const std::vector<Mat3> rotations = lattice_rotations(truth.structure);
  const auto& entries = harvest.observations.entries();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const model::Experiment& found = harvest.observations.experiments()[entries[i].experiment];
    const Mat3 axes = found.crystal ? found.crystal->axes : Mat3{};
    const Exposure exposure = beamline.exposure(entries[i].frame - 1);
    double error = HUGE_VAL;
    for (const Mat3& rotation : rotations) {
      error = std::min(error, degrees_between(exposure.crystal.axes, transposed(rotation) * axes));
    }
    comparison.orientation_errors_deg.push_back(error);
    if (harvest.is_sweep && !merged.scales.empty() && merged.scales[i].standing == bragg::Standing::merged)
      comparison.volume.add(exposure.volume_um3, std::exp(merged.scales[i].log_scale));
    if (!entries[i].shares_frame && !merged.flux.empty())
      comparison.flux.add(exposure.flux, merged.flux[comparison.flux.found.size()]);
  }
  return comparison;
}

}  // namespace ewald::pipeline
