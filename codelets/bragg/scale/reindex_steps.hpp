// What Reindex does for one crystal.
#pragma once

#include <cmath>

#include "codelets/bragg/least_squares.hpp"
#include "codelets/bragg/scale/reindex.hpp"
#include "codelets/bragg/team.hpp"

namespace ewald::bragg {

/// NaN if the reference lacks the key.
EWALD_HOST_DEVICE inline float rank_in(In<Reindex::Known> reference, std::uint32_t key) {
  std::size_t low = 0;
  for (std::size_t count = reference.size; count > 1; count -= count / 2)
    low += reference[low + count / 2].key <= key ? count / 2 : 0;
  return reference.empty() || reference[low].key != key ? NAN : reference[low].rank;
}

/// Calls take(surprise, ranks) for each observation that the reference has under every change. The surprise is how much
/// stronger it is than its resolution and partiality would have it, on a scale that tames the strongest.
template <class Team, class Take>
EWALD_TEAM void for_each_comparison(const Team& team, const Reindex::Params& params, const Columns& columns,
                                    RowRange crystal, In<Reindex::Known> reference, const Take& take) {
  NormalEquations<4> equations;
  double trend[4] = {};
  for (int pass = 0; pass < 2; ++pass) {
    for (std::size_t i = crystal.first + team.rank(); i < crystal.end; i += team.size()) {
      const double p = columns.stored_partiality(i), q = length(params.reciprocal * columns.hkl[i].vector());
      if (!columns.is_usable(i) || !(p > 0)) continue;
      const double strength = std::asinh(columns.corrected_intensity(i) / columns.corrected_sigma(i));
      if (pass == 0) {
        equations.add({1, q, q * q, p}, strength, p);
        continue;
      }
      float ranks[Reindex::max_changes], total = 0;
      for (int c = 0; c < params.count; ++c) {
        const Hkl hkl = changed(columns.hkl[i], params.changes[c]);
        total += ranks[c] = rank_in(reference, params.keying.key(hkl.h, hkl.k, hkl.l));
      }
      if (!std::isnan(total)) take(p * (strength - trend[0] - q * (trend[1] + q * trend[2]) - p * trend[3]), ranks);
    }
    if (pass > 0) break;
    team.sum_each(equations.values);
    for (int k = 0; k < 4; ++k) equations.restrain(k, 0, 30);
    equations.solve(trend);
  }
}

/// If the reference has no bearing on the choice, each observation favours either of two changes with equal chance,
/// whatever the intensities are. That gives the Z score its scale.
template <class Team>
EWALD_TEAM void reindex_crystal(const Team& team, const Reindex::Params& params, const Columns& columns,
                                RowRange crystal, In<Reindex::Known> reference, Hkl* reindexed,
                                Reindex::Choice& choice) {
  double scores[Reindex::max_changes] = {}, squares[Reindex::max_changes] = {};
  int compared = 0, best = 0;
  for_each_comparison(team, params, columns, crystal, reference, [&](double surprise, const float* ranks) {
    for (int c = 0; c < params.count; ++c) scores[c] += surprise * ranks[c];
    ++compared;
  });
  team.sum_each(scores);
  for (int c = 1; c < params.count; ++c) best = scores[c] > scores[best] ? c : best;
  for_each_comparison(team, params, columns, crystal, reference, [&](double surprise, const float* ranks) {
    for (int c = 0; c < params.count; ++c) {
      const double favour = surprise * (ranks[best] - ranks[c]);
      squares[c] += favour * favour;
    }
  });
  team.sum_each(squares);
  double z_score = INFINITY;
  for (int c = 0; c < params.count; ++c) {
    if (c != best) z_score = std::fmin(z_score, (scores[best] - scores[c]) / std::sqrt(squares[c] + 1e-9));
  }
  constexpr int min_common_reflections = 5;
  constexpr double min_z_score = 1;
  if (team.sum(compared) < min_common_reflections) z_score = NAN;
  for (std::size_t i = crystal.first + team.rank(); i < crystal.end; i += team.size())
    reindexed[i] = z_score >= min_z_score ? changed(columns.hkl[i], params.changes[best]) : Hkl{};
  if (team.rank() == 0) choice = {z_score >= min_z_score ? best : -1, static_cast<float>(z_score)};
}

}  // namespace ewald::bragg
