// What the codelets of scaling.hpp do for one crystal.
#pragma once

#include <algorithm>
#include <cmath>

#include "codelets/bragg/least_squares.hpp"
#include "codelets/bragg/scaling.hpp"
#include "codelets/bragg/team.hpp"

namespace ewald::bragg {

inline constexpr double model_error = 0.2, least_partiality = 0.2;

struct Columns {
  In<Hkl> hkl;
  In<float> intensity, sigma, rlp, partiality, dpsi;

  EWALD_HOST_DEVICE float correction(std::size_t i) const { return rlp.empty() ? 1 : rlp[i]; }
  EWALD_HOST_DEVICE float stored_partiality(std::size_t i) const { return partiality.empty() ? 1 : partiality[i]; }
};

/// What the model needs of one observation, or of a vector of them.
template <class V>
struct Sample {
  V value, sigma;  // With rlp.
  V length, partiality;
  V tau, tau_rates[2];  // Before the crystal's turns, and for each radian of them.
};

EWALD_HOST_DEVICE inline Sample<float> sample_of(const Mat3& reciprocal, const Columns& columns,
                                                 const CrystalScale& crystal, std::size_t i) {
  const Vec3 q = reciprocal * columns.hkl[i].vector();
  Sample<float> sample{columns.intensity[i] * columns.correction(i), columns.sigma[i] * columns.correction(i),
                       std::sqrt(static_cast<float>(dot(q, q))), columns.stored_partiality(i)};
  if (!crystal.has_rocking_curve) return sample;
  const auto x = static_cast<float>(dot(q, crystal.axes[0])), y = static_cast<float>(dot(q, crystal.axes[1]));
  const float lever = sample.length / std::sqrt(x * x + y * y + 1e-20F);
  sample.tau = columns.dpsi[i] * sample.length;
  sample.tau_rates[0] = -y * lever;
  sample.tau_rates[1] = x * lever;
  return sample;
}

/// `merged` is its intensity from the other frames.
EWALD_HOST_DEVICE inline bool is_refined_against(const Sample<float>& sample, float merged) {
  return std::isfinite(sample.value + sample.sigma + sample.partiality + sample.tau + merged) &&
         sample.sigma * sample.sigma > 0;
}

template <class Team>
EWALD_TEAM void reindex_crystal(const Team& team, const Reindex::Params& params, const Columns& columns,
                                const CrystalScale& crystal, In<Reindex::Known> reference, Hkl* reindexed,
                                std::int32_t& choice) {
  const auto changed = [&](std::size_t i, int change) {
    const Vec3 hkl = rounded(columns.hkl[i].vector() * params.changes[change]);
    return Hkl{static_cast<std::int16_t>(hkl.x), static_cast<std::int16_t>(hkl.y), static_cast<std::int16_t>(hkl.z)};
  };
  int best = -1;
  double best_correlation = -2;
  for (int change = 0; change < params.count; ++change) {
    double sums[6] = {};
    for (std::size_t i = crystal.first + team.rank(); i < crystal.end; i += team.size()) {
      const std::uint32_t key = key_of(params.keying, changed(i, change), columns.intensity[i], columns.sigma[i]);
      std::size_t low = 0;
      for (std::size_t count = reference.size; count > 1; count -= count / 2)
        low += reference[low + count / 2].key <= key ? count / 2 : 0;
      if (reference.empty() || reference[low].key != key) continue;
      const double x = reference[low].intensity * columns.stored_partiality(i),
                   y = columns.intensity[i] * columns.correction(i);
      if (std::isfinite(x + y))
        sums[0] += 1, sums[1] += x, sums[2] += y, sums[3] += x * x, sums[4] += y * y, sums[5] += x * y;
    }
    team.sum_each(sums);
    const double correlation =
        (sums[0] * sums[5] - sums[1] * sums[2]) /
        std::sqrt((sums[0] * sums[3] - sums[1] * sums[1]) * (sums[0] * sums[4] - sums[2] * sums[2]));
    if (sums[0] >= 5 && correlation > best_correlation) best = change, best_correlation = correlation;
  }
  for (std::size_t i = crystal.first + team.rank(); i < crystal.end; i += team.size())
    reindexed[i] = best < 0 ? Hkl{} : changed(i, best);
  if (team.rank() == 0) choice = best;
}

template <class Team>
EWALD_TEAM void start_scale(const Team& team, const Mat3& reciprocal, const Columns& columns, CrystalScale& stored) {
  CrystalScale crystal = stored;
  NormalEquations<3> sphere;  // Every q nearly has s0 . q = -|q|² / 2.
  NormalEquations<2> rocking;
  for (std::size_t i = crystal.first + team.rank(); i < crystal.end; i += team.size()) {
    const Vec3 q = reciprocal * columns.hkl[i].vector();
    const double p = columns.partiality[i], tau = std::abs(columns.dpsi[i]) * length(q);
    sphere.add({q.x, q.y, q.z}, -0.5 * dot(q, q));
    if (p > 0.005 && p < 0.95 && tau > 0) rocking.add({1, length(q)}, tau / std::sqrt(-2 * std::log(p)));
  }
  team.sum_each(sphere.values);
  team.sum_each(rocking.values);
  double s0[3], width[2];
  if (rocking.at(0, 0) < 10 || !sphere.solve(s0) || !rocking.solve(width)) return;
  const Vec3 beam = unit({s0[0], s0[1], s0[2]});
  crystal.has_rocking_curve = std::isfinite(beam.x);
  crystal.axes[0] = perpendicular(beam);
  crystal.axes[1] = cross(beam, crystal.axes[0]);
  crystal.sigma0 = std::fmax(width[0], 1e-5);
  crystal.eta = std::fmax(width[1], 0.0);
  team.sync();
  if (team.rank() == 0) stored = crystal;
}

/// `scale` and `partiality` are the model's.
EWALD_HOST_DEVICE inline Term term_of(const ApplyScales::Params& params, const Columns& columns,
                                      const CrystalScale& crystal, const Sample<float>& sample, float scale,
                                      float partiality) {
  const float k = params.scales ? scale * partiality : 1, sigma = sample.sigma / k;
  const bool has_model_error = params.scales || !columns.partiality.empty();
  const Term term{sample.value / k, sigma * sigma, k * k,
                  has_model_error ? static_cast<float>(model_error) / (partiality > 1e-6F ? partiality : 1e-6F) : 0,
                  crystal.frame};
  const bool is_merged = std::isfinite(term.value + term.variance + sample.tau) && term.variance > 0 &&
                         (!params.scales || partiality >= least_partiality);
  return is_merged ? term : Term{0, INFINITY, 0, 0, crystal.frame};
}

/// Gauss-Newton steps on the Huber loss. Each takes its weights from the one before, so that a crystal gains nothing
/// by raising its own error bars. `equations_at(crystal, moves_curve)` adds up its observations.
template <class Equations>
EWALD_TEAM CrystalScale refine_scale(const RefineScales::Params& params, const CrystalScale& before,
                                     const Equations& equations_at) {
  CrystalScale crystal = before;
  for (int iteration = 0; iteration < 8; ++iteration) {
    // The rocking curve waits until the scale is roughly right.
    const bool moves_curve = params.post_refines && crystal.has_rocking_curve && iteration >= 2;
    NormalEquations<6> equations = equations_at(crystal, moves_curve);
    const double width = crystal.has_rocking_curve ? crystal.sigma0 + 0.3 * crystal.eta : 1;
    equations.restrain(0, -crystal.log_scale, 3);  // Matters only for a crystal that shares next to no reflections.
    equations.restrain(1, -crystal.b_factor, 20);
    // These two only damp the step, and hold a parameter that is at its bound and pushes against it.
    equations.restrain(2, 0, crystal.sigma0 <= 1e-5 && equations.at(6, 2) < 0 ? 1e-12 : 0.3 * width);
    equations.restrain(3, 0, crystal.eta <= 0 && equations.at(6, 3) < 0 ? 1e-12 : width);
    for (int j = 0; j < 2; ++j) equations.restrain(4 + j, moves_curve ? -crystal.turns[j] : 0, 2e-3);
    double x[6];
    if (!equations.solve(x) || !std::isfinite(x[0])) break;
    const double size =
        std::fmax(std::fmax(std::abs(x[0]), std::abs(x[1]) / 20),
                  (2 * std::abs(x[2]) + 0.6 * std::abs(x[3]) + 0.3 * (std::abs(x[4]) + std::abs(x[5]))) / width);
    const double share = size > 1 ? 1 / size : 1;
    crystal.log_scale += share * x[0];
    crystal.b_factor += share * x[1];
    if (moves_curve) {
      crystal.sigma0 = std::fmax(crystal.sigma0 + share * x[2], 1e-5);
      crystal.eta = std::fmax(crystal.eta + share * x[3], 0.0);
      for (int j = 0; j < 2; ++j) crystal.turns[j] += share * x[4 + j];
    }
    if (size < 3e-3 && iteration >= 2) break;
  }
  crystal.log_scale = before.log_scale + params.step * (crystal.log_scale - before.log_scale);
  crystal.b_factor = before.b_factor + params.step * (crystal.b_factor - before.b_factor);
  return crystal;
}

template <class Team>
EWALD_TEAM void centre_scales(const Team& team, Out<CrystalScale> crystals) {
  double sums[2] = {};
  for (std::size_t i = team.rank(); i < crystals.size; i += team.size())
    sums[0] += crystals[i].log_scale, sums[1] += crystals[i].b_factor;
  team.sum_each(sums);
  for (std::size_t i = team.rank(); i < crystals.size; i += team.size()) {
    crystals[i].log_scale -= sums[0] / static_cast<double>(crystals.size);
    crystals[i].b_factor -= sums[1] / static_cast<double>(crystals.size);
  }
}

}  // namespace ewald::bragg
