// What the spots that a crystal indexes tell of its rocking width, and of the beam's bandwidth.
#pragma once

#include <cmath>

#include "codelets/bragg/index/index_refinement.hpp"
#include "codelets/bragg/integrate/predict_steps.hpp"
#include "codelets/bragg/spots/spot_spacing.hpp"
#include "codelets/bragg/spots/spot_steps.hpp"

namespace ewald::bragg {

EWALD_HOST_DEVICE inline bool tells_widths(const SpotFit& fit, int i) {
  return fit.uses[i] == SpotUse::kept || fit.uses[i] == SpotUse::streaked;
}

/// The variance of tau is constant + slope |q|².
struct RockingVariance {
  double constant = 1, slope = 0;
  double mean_q2 = 0;    // Where it was measured.
  double allowance = 1;  // A factor for what few or weak spots do not show.

  EWALD_HOST_DEVICE double at(double q2) const { return constant + slope * q2; }
};

/// A spot counts by its intensity over the trend with resolution, so that the sums are moments of the rocking curve,
/// and not of the stretch of it that is above the spot threshold.
template <class Team>
EWALD_TEAM RockingVariance fit_rocking_variance(const Team& team, const SpotFit& fit, int kept) {
  constexpr double max_strength = 20, min_sigma0 = 1e-6;
  constexpr double min_seen_share = 0.25;         // Of the variance, where spots barely pass the threshold.
  constexpr int passes = 4, fitted_unknowns = 3;  // Two turns and a strain have taken up part of tau.
  const auto intensity_of = [&](int i) { return std::fmax(1.0 * fit.spots[i].intensity, 1.0); };
  NormalEquations<2> wilson;
  double weakest = INFINITY, total = 0;
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    if (!tells_widths(fit, i)) continue;
    wilson.add({1, 1.0 * fit.radii[i] * fit.radii[i]}, std::log(intensity_of(i)));
    weakest = std::fmin(weakest, intensity_of(i));
    total += intensity_of(i);
  }
  team.sum_each(wilson.values);
  wilson.restrain(1, 0, 1e3);  // The spots may lie on one ring.
  double trend[2] = {};
  wilson.solve(trend);

  // The threshold, about twice the weakest spot, hides the tails. Wilson's statistics leave this share of the variance.
  const double threshold = -2 * team.max(-weakest), mean = team.sum(total) / kept;
  const double seen_share = std::fmax(1 - threshold / mean, min_seen_share);
  const double allowance = kept / (seen_share * (kept - fitted_unknowns));

  RockingVariance variance;
  for (int pass = 0; pass < passes; ++pass) {
    double sums[5] = {};
    for (int i = team.rank(); i < fit.count; i += team.size()) {
      if (!tells_widths(fit, i)) continue;
      const double q2 = 1.0 * fit.radii[i] * fit.radii[i], usual = std::exp(trend[0] + trend[1] * q2);
      const double tau2 = 1.0 * fit.misses[2][i] * fit.misses[2][i];
      const double strength = std::fmin(intensity_of(i) / usual, max_strength);
      const double weight = strength / (variance.at(q2) * variance.at(q2));
      sums[0] += weight;
      sums[1] += weight * q2;
      sums[2] += weight * q2 * q2;
      sums[3] += weight * tau2;
      sums[4] += weight * q2 * tau2;
    }
    team.sum_each(sums);
    const double spread = sums[0] * sums[2] - sums[1] * sums[1];
    double slope = spread > 1e-9 * sums[0] * sums[2] ? (sums[0] * sums[4] - sums[1] * sums[3]) / spread : 0;
    slope = std::fmax(slope, 0.0);
    const double constant = (sums[3] - slope * sums[1]) / sums[0];
    variance = {std::fmax(constant, min_sigma0 * min_sigma0), constant < 0 ? sums[4] / sums[2] : slope,
                sums[1] / sums[0], allowance};
  }
  return variance;
}

EWALD_HOST_DEVICE inline double tan_theta_of(const BeamGeometry& beam, double q) {
  constexpr double max_sin_theta = 0.9;
  const double sin_theta = std::fmin(0.5 * beam.wavelength * q, max_sin_theta);
  return sin_theta / std::sqrt(1 - sin_theta * sin_theta);
}

/// A reflection off the sphere picks another wavelength, which moves its spot along the radius. With an r.m.s. relative
/// bandwidth b, |q| seems larger by b² `lever` on average.
struct SpotShift {
  double lever = 0;
  double radial = 0, across = 0;  // 1/Å
};

EWALD_HOST_DEVICE inline SpotShift shift_of(const SpotFit& fit, int i, const Mat3& axes,
                                            const RockingVariance& variance) {
  Passage p;
  if (!to_sphere(fit.beam, inverse(axes) * rounded(axes * fit.q[i]), p)) return {};
  const double q2 = p.length * p.length;
  const double of_domains = p.sin_theta * p.cos_theta * p.tau();  // The most that small domains move a spot.
  return {.lever = q2 * p.sin_theta / p.cos_theta * p.tau() / variance.at(q2),
          .radial = fit.radii[i] - p.length - of_domains,
          .across = dot(fit.q[i], cross(fit.beam.direction, p.outward))};
}

/// Takes back the outliers that the bandwidth explains, which are the tails of the rocking curve. Returns how many.
template <class Team>
EWALD_TEAM int take_streaked_spots(const Team& team, const SpotFit& fit, const Mat3& axes,
                                   const RockingVariance& variance, double bandwidth) {
  constexpr double max_widths = 5, max_over_expected = 3;
  int count = 0;
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    const double sigma = std::sqrt(variance.at(1.0 * fit.radii[i] * fit.radii[i]));
    if (fit.uses[i] != SpotUse::unindexed || !(fit.misses[2][i] < max_widths * sigma)) continue;
    const SpotShift shift = shift_of(fit, i, axes, variance);
    const double expected = bandwidth * bandwidth * shift.lever;
    if (shift.radial * expected > 0 && std::abs(shift.radial) < max_over_expected * std::abs(expected) &&
        std::abs(shift.across) < std::abs(expected)) {
      fit.uses[i] = SpotUse::streaked;
      ++count;
    }
  }
  return team.sum(count);
}

/// The r.m.s. relative bandwidth, or 0 if the spots do not show one.
template <class Team>
EWALD_TEAM double estimate_bandwidth(const Team& team, const SpotFit& fit, const Mat3& axes,
                                     const RockingVariance& variance) {
  constexpr double min_z_score = 3;
  double sums[4] = {};
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    if (!tells_widths(fit, i)) continue;
    const SpotShift shift = shift_of(fit, i, axes, variance);
    sums[0] += 1;
    sums[1] += shift.lever * shift.lever;
    sums[2] += shift.lever * shift.radial;
    sums[3] += shift.radial * shift.radial;
  }
  team.sum_each(sums);
  const double explained = sums[2] * sums[2], unexplained = sums[1] * sums[3] - explained;
  const bool is_significant = sums[2] > 0 && explained * (sums[0] - 2) > min_z_score * min_z_score * unexplained;
  return is_significant ? std::sqrt(sums[2] / sums[1]) : 0;
}

/// Widens the radii until the disc holds the streak that the bandwidth draws at `q`, as far as the spots leave room.
EWALD_HOST_DEVICE inline Radii radii_for_streaks(const SpotFit& fit, const Lattice& lattice, double bandwidth, double q,
                                                 Radii radii) {
  constexpr double streak_sigmas = 3;
  constexpr double max_guarded_share = 0.6;  // Of the pixels; the rest is the background.
  const PanelGeometry& panel = fit.panels[0];
  const double distance = std::abs(dot(panel.origin, panel.normal)) / panel.pixel_fast;
  const double tan_theta = tan_theta_of(fit.beam, q),
               secant = (1 + tan_theta * tan_theta) / (1 - tan_theta * tan_theta);
  const double streak = distance * secant * secant * 2 * tan_theta * bandwidth;

  const int points = lattice.centring == 'P' ? 1 : lattice.centring == 'F' ? 4 : lattice.centring == 'R' ? 3 : 2;
  const double per_area = 6 * (lattice.sigma0 + lattice.eta * q) * std::abs(determinant(lattice.axes)) / points;
  const double per_pixel = per_area / (std::pow(fit.beam.wavelength * distance * secant, 2) * std::abs(secant));
  const double room = std::sqrt(max_guarded_share / (pi * per_pixel)) - (radii.guard - radii.disc);
  const Radii wide = radii_about(std::fmin(streak_sigmas * streak, room));
  return wide.disc > radii.disc ? wide : radii;
}

/// Gives a lattice that has no widths those of the kept spots. Returns the radii: narrower if its spots are close,
/// and wider if a pink beam needs it.
template <class Team>
EWALD_TEAM Radii estimate_profile(const Team& team, const SpotFit& fit, const ProfileLimits& limits, int kept,
                                  Lattice& lattice, Radii radii) {
  constexpr double reach_beyond_spots = 1.5;  // In |q|: further out there is no signal to lose.
  const bool has_widths = lattice.sigma0 >= 0;
  if (limits.widens_radii)
    radii = radii_within(spot_spacing(lattice.axes, lattice.centring, fit.beam.wavelength, fit.panels[0]), radii);
  if (kept < least_spots_of_hit) {
    if (has_widths) return radii;
    lattice.sigma0 = 2e-4;  // Those of a typical protein crystal.
    lattice.eta = 4e-4;
    return radii;
  }
  RockingVariance variance = fit_rocking_variance(team, fit, kept);
  double bandwidth = estimate_bandwidth(team, fit, lattice.axes, variance);
  if (bandwidth > 0) {
    kept += take_streaked_spots(team, fit, lattice.axes, variance, bandwidth);
    variance = fit_rocking_variance(team, fit, kept);
    bandwidth = estimate_bandwidth(team, fit, lattice.axes, variance);
  }
  float furthest = 0;
  for (int i = team.rank(); i < fit.count; i += team.size()) {
    if (tells_widths(fit, i)) furthest = std::fmax(furthest, fit.radii[i]);
  }
  const double q_max =
      std::fmin(reach_beyond_spots * team.max(furthest), greatest_q(limits.d_min, limits.greatest_sin_theta, fit.beam));
  if (!has_widths) {
    // Few spots cannot rule out that the width grows with resolution, and the bandwidth's part grows faster than |q|.
    const double unresolved = variance.at(variance.mean_q2) / variance.mean_q2 / kept;
    const double of_bandwidth = bandwidth * tan_theta_of(fit.beam, q_max);
    lattice.sigma0 = std::sqrt(variance.allowance * variance.constant);
    lattice.eta = std::fmax(std::sqrt(variance.allowance * std::fmax(variance.slope, unresolved)),
                            std::hypot(lattice.sigma0 / q_max, of_bandwidth) - lattice.sigma0 / q_max);
  }
  return limits.widens_radii && bandwidth > 0 ? radii_for_streaks(fit, lattice, bandwidth, q_max, radii) : radii;
}

template <class Team>
EWALD_TEAM void estimate_widths(const Team& team, const SpotFit& fit, const ProfileLimits& limits, FrameState& frame) {
  if (frame.crystals > 0) map_spots(team, fit);
  Radii radii = frame.radii;
  for (int i = 0; i < frame.crystals; ++i) {
    Lattice lattice = frame.lattices[i];
    if (lattice.sigma0 >= 0 && !limits.widens_radii) continue;
    const int kept = select_spots(team, fit, lattice.axes, INFINITY).kept;
    if (lattice.sigma0 < 0) describe_kept_spots(team, fit, lattice);
    radii = estimate_profile(team, fit, limits, kept, lattice, radii);
    if (team.rank() != 0) continue;
    frame.lattices[i] = lattice;
    frame.radii = radii;
  }
}

}  // namespace ewald::bragg
