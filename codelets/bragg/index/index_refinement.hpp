// Refines one crystal against the spots of its frame.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/index/index.hpp"
#include "codelets/bragg/least_squares.hpp"
#include "codelets/bragg/team.hpp"

namespace ewald::bragg {

EWALD_HOST_DEVICE inline double largest_part(Vec3 v) {
  const double x = std::abs(v.x), y = std::abs(v.y), z = std::abs(v.z);
  return x > y ? (x > z ? x : z) : (y > z ? y : z);
}

/// The nearest indices. False if they are 000, or further away than the tolerance.
EWALD_HOST_DEVICE inline bool assign_indices(const Mat3& axes, Vec3 q, double tolerance, Vec3& hkl) {
  const Vec3 fractional = axes * q;
  hkl = rounded(fractional);
  return largest_part(fractional - hkl) < tolerance && largest_part(hkl) > 0;
}

/// How far the prediction of q is from a spot: x and y in pixels, and tau in 1/Å. False if there is none.
EWALD_HOST_DEVICE inline bool residual_of(const BeamGeometry& beam, const PanelGeometry& panel, const Spot& spot,
                                          Vec3 q, Passage& passage, Vec3& residual) {
  Point pixel{};
  if (!to_sphere(beam, q, passage) || !to_pixel(panel, passage.ray, pixel)) return false;
  residual = {pixel.x - spot.x, pixel.y - spot.y, passage.tau()};
  return true;
}

/// The gradients of x and y with respect to a unit ray, as rows, and then zeros. The change of the parallax is left
/// out.
EWALD_HOST_DEVICE inline Mat3 pixel_gradients(const PanelGeometry& panel, Vec3 ray) {
  const Vec3 v = panel.to_plane * ray;
  const Vec3 of_x = (panel.to_plane.row[0] - v.x / v.z * panel.to_plane.row[2]) / (v.z * panel.pixel_fast);
  const Vec3 of_y = (panel.to_plane.row[1] - v.y / v.z * panel.to_plane.row[2]) / (v.z * panel.pixel_slow);
  return from_rows(of_x, of_y, {});
}

/// The gradients of the three residuals with respect to q, as rows.
EWALD_HOST_DEVICE inline Mat3 residual_gradients(const BeamGeometry& beam, const PanelGeometry& panel,
                                                 const Passage& p) {
  const Vec3 e = beam.direction, sideways = cross(e, p.outward);
  const Vec3 radial = (p.along * e + p.across * p.outward) / p.length;
  const double sin_2theta = 2 * p.sin_theta * p.cos_theta, cos_2theta = 1 - 2 * p.sin_theta * p.sin_theta;
  const double theta_rate = 0.5 * beam.wavelength / p.cos_theta;
  const Mat3 of_ray = outer(2 * theta_rate * (cos_2theta * p.outward - sin_2theta * e), radial) +
                      outer(sin_2theta / p.across * sideways, sideways);
  const Mat3 of_pixel = pixel_gradients(panel, p.ray);
  const Vec3 of_tau = (p.dpsi - p.length * theta_rate) * radial - (p.across * e - p.along * p.outward) / p.length;
  return from_rows(of_pixel.row[0] * of_ray, of_pixel.row[1] * of_ray, of_tau);
}

/// A streaked spot is an outlier that the bandwidth explains, and a taken one belongs to an earlier crystal.
enum class SpotUse : std::uint8_t { unindexed, kept, streaked, taken };

/// A frame's spots while crystals are fitted to them.
struct SpotFit {
  EWALD_HOST_DEVICE SpotFit(int capacity, ScratchAllocator& allocator)
      : q(allocator.take<Vec3>(capacity)),
        hkl(allocator.take<Vec3>(capacity)),
        radii(allocator.take<float>(capacity)),
        misses{allocator.take<float>(capacity), allocator.take<float>(capacity), allocator.take<float>(capacity)},
        uses(allocator.take<SpotUse>(capacity)),
        listed(allocator.take<int>(capacity)) {}

  Vec3* q;
  Vec3* hkl;
  float* radii;      // |q|, or infinity for a spot that is taken.
  float* misses[3];  // Absolute residuals, or infinity for a spot without indices.
  SpotUse* uses;
  int* listed;  // The kept spots, so that a team shares them out evenly however few they are.

  BeamGeometry beam;
  const PanelGeometry* panels = nullptr;
  const Spot* spots = nullptr;
  int count = 0;
};

template <class Team>
EWALD_TEAM void map_spots(const Team& team, const SpotFit& fit) {
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    const Spot& spot = fit.spots[i];
    fit.q[i] = to_reciprocal(fit.beam, fit.panels[spot.panel], {spot.x, spot.y});
    fit.radii[i] = static_cast<float>(length(fit.q[i]));
    fit.uses[i] = SpotUse::unindexed;
  }
  team.sync();
}

struct Selection {
  int kept = 0;
  Vec3 scales{1, 1, 1};  // Of the three residuals.
};

/// Indexes the spots up to |q| = `radius`, and keeps those whose residuals are not outliers.
template <class Team>
EWALD_TEAM Selection select_spots(const Team& team, const SpotFit& fit, const Mat3& axes, float radius) {
  constexpr double outlier_chi2 = 14;  // 99.7 % with three degrees of freedom.
  const Mat3 reciprocal = inverse(axes);
  const auto list = [&](int i, int position) { fit.listed[position] = i; };
  const auto assign = [&](int i) {
    for (int j = 0; j < 3; ++j) fit.misses[j][i] = INFINITY;
    return fit.uses[i] != SpotUse::taken && fit.radii[i] <= radius && assign_indices(axes, fit.q[i], 0.3, fit.hkl[i]);
  };
  const int assigned = compact(team, fit.count, assign, list);
  int indexed = 0;
  for (int place = team.rank(); place < assigned; place += team.size()) {
    const int i = fit.listed[place];
    Passage passage;
    Vec3 residual;
    if (!residual_of(fit.beam, fit.panels[fit.spots[i].panel], fit.spots[i], reciprocal * fit.hkl[i], passage,
                     residual))
      continue;
    ++indexed;
    for (int j = 0; j < 3; ++j) fit.misses[j][i] = static_cast<float>(std::abs(residual[j]));
  }
  indexed = team.sum(indexed);
  Selection selection;
  if (indexed > 0) {
    const auto spread = [&](int j) { return 1.4826 * team.kth(fit.misses[j], fit.count, indexed / 2); };
    const double x = spread(0), y = spread(1), tau = spread(2);
    selection.scales = {std::fmin(std::fmax(x, 0.1), 1.2), std::fmin(std::fmax(y, 0.1), 1.2), std::fmax(tau, 1e-5)};
  }
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    if (fit.uses[i] != SpotUse::taken) fit.uses[i] = SpotUse::unindexed;
  }
  team.sync();
  int i = 0;
  const auto keep = [&](int place) {
    i = fit.listed[place];
    const Vec3 scaled{fit.misses[0][i] / selection.scales.x, fit.misses[1][i] / selection.scales.y,
                      fit.misses[2][i] / selection.scales.z};
    return dot(scaled, scaled) < outlier_chi2;
  };
  selection.kept = compact(team, assigned, keep, [&](int /*place*/, int position) {
    fit.uses[i] = SpotUse::kept;
    fit.listed[position] = i;
  });
  return selection;
}

/// The crystal's reciprocal axes are turn * cell, with `cell` in the target's frame.
struct Pose {
  Mat3 turn, cell;
  EWALD_HOST_DEVICE Mat3 axes() const { return inverse(turn * cell); }
  /// A step has three turns, and then the target's strains.
  EWALD_HOST_DEVICE Pose after(const IndexTarget& target, const double (&step)[9]) const {
    Mat3 strain;
    EWALD_UNROLL for (int k = 0; k < 6; ++k) strain = strain + step[3 + k] * target.strains[k];
    return {rotation({step[0], step[1], step[2]}) * turn, strain * cell};
  }
};

/// Holds the cell's shape near the target's, and leaves its size free. A few spots hardly see the axis along the beam.
/// The prior is Student's t, so that it gives way where many spots show another shape.
EWALD_HOST_DEVICE inline void restrain_shape(const IndexTarget& target, const Pose& pose,
                                             NormalEquations<9>& equations) {
  constexpr double usual_strain = 0.003, degrees_of_freedom = 4;
  const Mat3 identity, strain = pose.cell * target.primitive;
  const Mat3 distortion = strain - dot(strain, identity) / 3 * identity;
  const double weight = 1 / (usual_strain * usual_strain + dot(distortion, distortion) / degrees_of_freedom);
  EWALD_UNROLL for (int k = 0; k < 6; ++k) {
    const Mat3 shape = target.strains[k] - dot(target.strains[k], identity) / 3 * identity;
    double row[9] = {};
    EWALD_UNROLL for (int j = 0; j < 6; ++j) row[3 + j] = dot(shape, target.strains[j]);
    equations.add(row, -dot(shape, distortion), weight);
  }
}

/// One Gauss-Newton step on the kept spots.
template <class Team>
EWALD_TEAM void improve_pose(const Team& team, const SpotFit& fit, const IndexTarget& target,
                             const Selection& selection, Pose& pose) {
  const Vec3 scales = selection.scales;
  NormalEquations<9> equations;
  for (int place = team.rank(); place < selection.kept; place += team.size()) {
    const int i = fit.listed[place];
    const PanelGeometry& panel = fit.panels[fit.spots[i].panel];
    const Vec3 own = pose.cell * fit.hkl[i], q = pose.turn * own;
    Passage passage;
    Vec3 residual;
    if (!residual_of(fit.beam, panel, fit.spots[i], q, passage, residual)) continue;
    const Mat3 gradients = residual_gradients(fit.beam, panel, passage);
    EWALD_UNROLL for (int j = 0; j < 3; ++j) {
      const Vec3 of_turn = cross(q, gradients.row[j]);
      const Mat3 of_strain = outer(gradients.row[j] * pose.turn, own);
      double row[9] = {of_turn.x, of_turn.y, of_turn.z};
      EWALD_UNROLL for (int k = 0; k < 6; ++k) row[3 + k] = dot(of_strain, target.strains[k]);
      equations.add(row, -residual[j], 1 / (scales[j] * scales[j]));
    }
  }
  team.sum_each(equations.values);
  restrain_shape(target, pose, equations);
  EWALD_UNROLL for (int k = 0; k < 9; ++k) equations.restrain(k, 0, 0.02);  // Damps what the spots leave open.
  double step[9];
  if (equations.solve(step)) pose = pose.after(target, step);
}

inline constexpr int refinement_cycles = 5;

/// Refinement grows outwards from the beam, where an error in the distance moves spots least.
template <class Team>
EWALD_TEAM float radius_of_cycle(const Team& team, const SpotFit& fit, int free_spots, int cycle) {
  constexpr int min_spots = 40;
  const int share = free_spots * (cycle + 1) / 4, wanted = share > min_spots ? share : min_spots;
  return wanted >= free_spots ? INFINITY : team.kth(fit.radii, fit.count, wanted - 1);
}

/// Sets the lattice's figures from the kept spots.
template <class Team>
EWALD_TEAM void describe_kept_spots(const Team& team, const SpotFit& fit, Lattice& lattice) {
  double sums[2] = {};
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    if (fit.uses[i] != SpotUse::kept) continue;
    sums[0] += 1;
    sums[1] += fit.misses[0][i] * fit.misses[0][i] + fit.misses[1][i] * fit.misses[1][i];
  }
  team.sum_each(sums);
  lattice.indexed_spots = static_cast<int>(sums[0]);
  lattice.rms_distance = static_cast<float>(std::sqrt(sums[1] / std::fmax(sums[0], 1.0)));
}

}  // namespace ewald::bragg
