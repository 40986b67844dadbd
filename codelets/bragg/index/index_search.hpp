// The steps of Index for one frame, in the order in which each round takes them. A back end supplies the scoring of
// directions and of turns.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/index/rocking_widths.hpp"
#include "codelets/bragg/index/significance.hpp"

namespace ewald::bragg {

inline constexpr int best_directions = 16, leading_directions = 1024;

EWALD_HOST_DEVICE inline int trial_cells(const IndexTarget& target) {
  return (target.is_one_sign_enough ? 1 : 2) * best_directions;
}
EWALD_HOST_DEVICE inline int steps_to_try(const IndexTarget& target) {
  return Index::turn_steps / (target.is_half_turn_enough ? 2 : 1);
}

struct alignas(16) SearchTerm {
  float a, b, c;
};

struct Search {
  bool is_open;  // Whether the frame takes part in this round.
  int free_spots, count;
  int spots[Index::search_spots];
  SearchTerm terms[Index::search_spots];  // Their q, times the length of the shortest axis.
  int directions[best_directions];
  TrialCell cells[2 * best_directions];
};

struct IndexWorkspace {
  EWALD_HOST_DEVICE IndexWorkspace(const Index::Params& params, ScratchAllocator allocator)
      : fit(params.capacity, allocator),
        search(allocator.take<Search>(1)),
        keys(allocator.take<float>(params.capacity)),
        scores(allocator.take<float>(params.directions)),
        leaders(allocator.take<int>(leading_directions)),
        leader_scores(allocator.take<float>(leading_directions)),
        bytes(allocator.used()) {}

  SpotFit fit;
  Search* search;
  float* keys;
  float* scores;
  int* leaders;
  float* leader_scores;
  std::size_t bytes;
};

EWALD_HOST_DEVICE inline void attach(SpotFit& fit, const FrameState& frame, const PanelGeometry* panels,
                                     const Spot* spots) {
  fit.beam = frame.beam;
  fit.panels = panels;
  fit.spots = spots;
  fit.count = frame.spots;
}

/// Lists up to `wanted` of the greatest values, in the order of their positions. Returns how many.
template <class Team>
EWALD_TEAM int list_greatest(const Team& team, const float* values, int count, int wanted, int* positions) {
  const float least = team.kth(values, count, count - wanted);
  const int found = compact(
      team, count, [&](int i) { return values[i] >= least; },
      [&](int i, int position) {
        if (position < wanted) positions[position] = i;
      });
  return found < wanted ? found : wanted;
}

/// Takes the strongest free spots, and prefers those with d >= 3 Å.
template <class Team>
EWALD_TEAM void choose_search_spots(const Team& team, const Index::Params& params, const IndexWorkspace& work,
                                    const FrameState& frame, int round) {
  const SpotFit& fit = work.fit;
  Search& search = *work.search;
  if (round == 0) {
    const bool is_open = frame.crystals == 0 && frame.spots >= least_spots_of_hit;
    if (team.rank() == 0) {
      search.is_open = is_open;
      search.free_spots = fit.count;
    }
    if (!is_open) return;
    map_spots(team, fit);
  }
  if (!search.is_open) return;
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    const float strength = std::fmax(fit.spots[i].intensity, 1e-6F);
    work.keys[i] = fit.uses[i] == SpotUse::taken ? -INFINITY : 3 * fit.radii[i] <= 1 ? strength : -1 / strength;
  }
  team.sync();
  const int wanted = search.free_spots < Index::search_spots ? search.free_spots : Index::search_spots;
  const int count = list_greatest(team, work.keys, fit.count, wanted, search.spots);
  for (int i = team.rank(); i < count; i += team.size()) {
    const Vec3 q = length(params.target.primitive.row[0]) * fit.q[search.spots[i]];
    search.terms[i] = {static_cast<float>(q.x), static_cast<float>(q.y), static_cast<float>(q.z)};
  }
  if (team.rank() == 0) search.count = count;
}

/// For SearchCells, whose spots are chosen already.
template <class Team>
EWALD_TEAM void take_search_spots(const Team& team, const Index::Params& params, const IndexWorkspace& work,
                                  In<Vec3> q) {
  Search& search = *work.search;
  for (int i = team.rank(); i < static_cast<int>(q.size); i += team.size()) {
    const Vec3 scaled = length(params.target.primitive.row[0]) * q[i];
    work.fit.q[i] = q[i];
    search.spots[i] = i;
    search.terms[i] = {static_cast<float>(scaled.x), static_cast<float>(scaled.y), static_cast<float>(scaled.z)};
  }
  if (team.rank() == 0) {
    search.is_open = true;
    search.count = static_cast<int>(q.size);
  }
}

EWALD_HOST_DEVICE inline Vec3 direction_of(const Index::Params& params, const float* table, int i) {
  return {table[i], table[params.directions + i], table[2 * params.directions + i]};
}

/// Keeps the best directions that lie at least 2° apart.
template <class Team>
EWALD_TEAM void choose_directions(const Team& team, const Index::Params& params, const IndexWorkspace& work,
                                  const float* table) {
  const int count = list_greatest(team, work.scores, params.directions, leading_directions, work.leaders);
  for (int i = team.rank(); i < count; i += team.size()) work.leader_scores[i] = work.scores[work.leaders[i]];
  for (int place = 0; place < best_directions; ++place) {
    const int best = position_of_greatest(team, count, [&](int i) { return work.leader_scores[i]; });
    const int chosen = work.leaders[best < 0 ? 0 : best];
    if (team.rank() == 0) work.search->directions[place] = chosen;
    const Vec3 direction = direction_of(params, table, chosen);
    for (int i = team.rank(); i < count; i += team.size()) {
      constexpr double cosine_of_2_degrees = 0.9993908270;
      if (std::abs(dot(direction, direction_of(params, table, work.leaders[i]))) > cosine_of_2_degrees) {
        work.leader_scores[i] = -INFINITY;
      }
    }
  }
}

/// Moves an axis to where the spots that it nearly indexes fit best, and keeps its length.
template <class Team>
EWALD_TEAM Vec3 polish_axis(const Team& team, const IndexWorkspace& work, Vec3 axis) {
  const double wanted_length = length(axis);
  for (int pass = 0; pass < 3; ++pass) {
    const double tolerance = pass == 0 ? 0.3 : pass == 1 ? 0.2 : 0.15;
    NormalEquations<3> equations;
    for (int i = team.rank(); i < work.search->count; i += team.size()) {
      const Vec3 q = work.fit.q[work.search->spots[i]];
      const double index = std::rint(dot(q, axis));
      if (std::abs(dot(q, axis) - index) < tolerance) equations.add({q.x, q.y, q.z}, index);
    }
    team.sum_each(equations.values);
    double v[3];
    if (equations.solve(v) && length({v[0], v[1], v[2]}) > 0) axis = wanted_length * unit({v[0], v[1], v[2]});
  }
  return axis;
}

/// Turns the cell onto the spots that it nearly indexes. The turns are small, so two linear steps find the best one.
template <class Team>
EWALD_TEAM Mat3 polish_turn(const Team& team, const IndexWorkspace& work, const Mat3& primitive, Mat3 turn) {
  for (int pass = 0; pass < 3; ++pass) {
    const Mat3 axes = primitive * transposed(turn), cell = inverse(primitive);
    for (int step = 0; step < 2; ++step) {
      NormalEquations<3> equations;
      for (int i = team.rank(); i < work.search->count; i += team.size()) {
        const Vec3 q = work.fit.q[work.search->spots[i]];
        Vec3 hkl;
        if (!assign_indices(axes, q, 0.3 - 0.05 * pass, hkl)) continue;
        const Vec3 p = turn * (cell * hkl);
        equations.add({0, p.z, -p.y}, q.x - p.x);
        equations.add({-p.z, 0, p.x}, q.y - p.y);
        equations.add({p.y, -p.x, 0}, q.z - p.z);
      }
      team.sum_each(equations.values);
      double v[3];
      if (equations.solve(v)) turn = rotation({v[0], v[1], v[2]}) * turn;
    }
  }
  return turn;
}

/// Puts the shortest axis along one of the best directions or against it, and turns the cell about it.
/// `best_step(terms, count, score)` returns the step of the turn that scores best; `terms` has room for two for each
/// search spot, in memory that the team shares.
template <class Team, class BestStep>
EWALD_TEAM void try_cell(const Team& team, const Index::Params& params, const IndexWorkspace& work, const float* table,
                         int trial, SearchTerm* terms, const BestStep& best_step) {
  const Search& search = *work.search;
  const Mat3& primitive = params.target.primitive;
  const Vec3 start = length(primitive.row[0]) * direction_of(params, table, search.directions[trial % best_directions]);
  const Vec3 axis = (trial < best_directions ? 1.0 : -1.0) * polish_axis(team, work, start);
  const auto basis_along = [](Vec3 v) {
    return from_columns(unit(v), perpendicular(v), cross(unit(v), perpendicular(v)));
  };
  Mat3 turn = basis_along(axis) * transposed(basis_along(primitive.row[0]));

  const Vec3 n = unit(axis);
  double fixed_score = 0;
  for (int i = team.rank(); i < 2 * search.count; i += team.size()) {
    const Vec3 q = work.fit.q[search.spots[i / 2]], other = turn * primitive.row[1 + i % 2];
    const double along = dot(other, n) * dot(q, n);
    terms[i] = {static_cast<float>(dot(other, q) - along), static_cast<float>(dot(cross(n, other), q)),
                static_cast<float>(along)};
    if (i % 2 == 0) fixed_score += std::cos(2 * pi * dot(axis, q));
  }
  fixed_score = team.sum(fixed_score);
  float score = 0;
  const int step = best_step(terms, 2 * search.count, score);
  turn = polish_turn(team, work, primitive, rotation(2 * pi * step / Index::turn_steps * n) * turn);

  const Mat3 axes = primitive * transposed(turn), reciprocal = inverse(axes);
  constexpr double index_tolerance = 0.3, max_miss_pixels = 3;
  int predicted = 0;
  for (int i = team.rank(); i < search.count && work.fit.spots != nullptr; i += team.size()) {
    const Spot& spot = work.fit.spots[search.spots[i]];
    Vec3 hkl, miss;
    Passage passage;
    if (assign_indices(axes, work.fit.q[search.spots[i]], index_tolerance, hkl) &&
        residual_of(work.fit.beam, work.fit.panels[spot.panel], spot, reciprocal * hkl, passage, miss) &&
        miss.x * miss.x + miss.y * miss.y < max_miss_pixels * max_miss_pixels) {
      ++predicted;
    }
  }
  predicted = team.sum(predicted);
  if (team.rank() == 0) work.search->cells[trial] = {turn, score + static_cast<float>(fixed_score), predicted};
}

/// Of the eight cells that score best, the one that predicts most search spots.
template <class Team>
EWALD_TEAM Mat3 choose_cell(const Team& team, const Search& search, int trials) {
  const int winner = position_of_greatest(team, trials, [&](int i) {
    int place = 0;
    for (int j = 0; j < trials; ++j) {
      place +=
          search.cells[j].score > search.cells[i].score || (search.cells[j].score == search.cells[i].score && j < i)
              ? 1
              : 0;
    }
    return place < 8 ? static_cast<float>(8 * search.cells[i].predicted - place) : -INFINITY;
  });
  return search.cells[winner < 0 ? 0 : winner].turn;
}

/// Whether two crystals are one lattice to about a degree, so that their reflections would be measured twice.
EWALD_HOST_DEVICE inline bool is_same_lattice(const Mat3& primitive, const Mat3& other_axes) {
  constexpr double max_turn = 0.02;  // Radians.
  for (const Vec3& axis : other_axes.row) {
    if (length(rounded(axis * inverse(primitive)) * primitive - axis) > max_turn * length(axis)) return false;
  }
  return true;
}

/// Whether chance would not give the kept spots, among those that no earlier crystal has taken.
template <class Team>
EWALD_TEAM bool beats_chance(const Team& team, const SpotFit& fit, const Mat3& primitive, int free_spots,
                             const Selection& selection) {
  const Vec3 scales = selection.scales;
  Significance significance(std::abs(determinant(primitive)), free_spots, selection.kept);
  for (int place = team.rank(); place < selection.kept; place += team.size()) {
    const int i = fit.listed[place];
    const Vec3 scaled{fit.misses[0][i] / scales.x, fit.misses[1][i] / scales.y, fit.misses[2][i] / scales.z};
    const Vec3 ray = fit.beam.direction + fit.beam.wavelength * fit.q[i];
    const double area = sphere_area_of_pixel(fit.beam, fit.panels[fit.spots[i].panel], ray);
    significance.add_inlier(dot(scaled, scaled), area * scales.x * scales.y * scales.z, fit.radii[i]);
  }
  team.sum_each(significance.sums);
  return is_significant(significance.log_odds(), selection.kept);
}

/// Refines the best cell, and either adds it to the frame and takes its spots, or ends the frame's search.
template <class Team>
EWALD_TEAM void refine_and_accept(const Team& team, const Index::Params& params, const IndexWorkspace& work,
                                  FrameState& frame) {
  const SpotFit& fit = work.fit;
  const IndexTarget& target = params.target;
  const int free_spots = work.search->free_spots, crystals = frame.crystals;
  Pose pose{choose_cell(team, *work.search, trial_cells(target)), inverse(target.primitive)};
  constexpr int min_spots_to_refine = 5;
  constexpr int max_free_per_indexed = 5;  // A lattice must index a fifth of the free spots.
  Selection selection;
  for (int cycle = 0; cycle <= refinement_cycles; ++cycle) {
    selection = select_spots(team, fit, pose.axes(), radius_of_cycle(team, fit, free_spots, cycle));
    if (selection.kept < min_spots_to_refine || cycle == refinement_cycles) break;
    for (int step = 0; step < 2; ++step) improve_pose(team, fit, target, selection, pose);
  }
  if (selection.kept < least_spots_of_hit || max_free_per_indexed * selection.kept < free_spots ||
      !beats_chance(team, fit, pose.axes(), free_spots, selection)) {
    if (team.rank() == 0) work.search->is_open = false;
    return;
  }
  Lattice lattice{target.to_conventional * pose.axes()};
  lattice.centring = target.centring;
  describe_kept_spots(team, fit, lattice);
  const Radii radii = estimate_profile(team, fit, params.limits, lattice.indexed_spots, lattice, frame.radii);

  bool is_good = lattice.rms_distance <= 2;
  const Mat3 wanted = target.to_conventional * target.primitive;
  for (int i = 0; i < 3; ++i) {
    is_good = is_good && std::abs(length(lattice.axes.row[i]) / length(wanted.row[i]) - 1) <= params.length_tolerance;
  }
  bool is_new = true;
  for (int i = 0; i < crystals; ++i) is_new = is_new && !is_same_lattice(pose.axes(), frame.lattices[i].axes);
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    if (fit.uses[i] == SpotUse::kept) {
      fit.uses[i] = SpotUse::taken;
      fit.radii[i] = INFINITY;
    }
  }
  team.sync();
  if (team.rank() != 0) return;
  if (is_good && is_new) {
    frame.lattices[frame.crystals++] = lattice;
    frame.radii = radii;
  }
  work.search->free_spots -= lattice.indexed_spots;
  work.search->is_open = is_good && work.search->free_spots >= least_spots_of_hit;
}

}  // namespace ewald::bragg
