// On a solvent ring the mean of the annulus is not the mean under the disc: the ring curves, and neighbours' guards and
// gaps make the annulus lopsided on its flanks. These stages correct for both, to second order in the distance R from
// the beam centre. Each annulus measures the relative slope of the background along R, and a line through the slopes at
// nearly the same R gives slope and curvature. Levels are never compared between reflections, so polarisation, shadows
// and panels of unequal gain do not pass for a slope.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/integrate/shoebox.hpp"

namespace ewald::bragg {

/// What slopes are relative to. It bounds the variance of a pixel, and is positive on an empty background.
EWALD_HOST_DEVICE inline double level_of(const BoxSum& sum) {
  return (sum.background > 0 ? sum.background : 0) + sum.read_variance + 1;
}

/// `moments()` returns the BackgroundMoments of the pixels up to the sum's cut.
template <class Moments>
EWALD_TEAM AnnulusSlope measure_slope(const IntegrationFrame& frame, const Shoebox& box, const BoxSum& sum,
                                      const Moments& moments) {
  constexpr double max_radius = 1e7;  // A panel along the beam has no beam centre.
  const double radius = std::sqrt(box.from_beam.x * box.from_beam.x + box.from_beam.y * box.from_beam.y);
  if (!sum.is_usable() || !(radius > 0 && radius < max_radius)) return {};
  const BackgroundMoments m = moments();

  // u runs outwards from the reflection's centre, and t across.
  const double x = box.from_beam.x / radius, y = box.from_beam.y / radius, share = 1.0 / sum.background_pixels;
  const double mean_i = m.i * share, mean_j = m.j * share;
  const double ii = m.ii * share - mean_i * mean_i, ij = m.ij * share - mean_i * mean_j,
               jj = m.jj * share - mean_j * mean_j;
  const double dx = mean_i + box.dx(0), dy = mean_j + box.dy(0), u = dx * x + dy * y, t = dy * x - dx * y;
  const double variance_u = ii * x * x + 2 * ij * x * y + jj * y * y, variance_t = ii + jj - variance_u;

  // Less a whole number near the mean, the wrapped sums are exact.
  const auto whole = static_cast<std::int32_t>(sum.background);
  const auto centred = [&](std::uint32_t weighted, std::int32_t plain) {
    const std::uint32_t rest = weighted - static_cast<std::uint32_t>(whole) * static_cast<std::uint32_t>(plain);
    return static_cast<std::int32_t>(rest) - (sum.background - whole) * plain;
  };
  const double weight = variance_u * sum.background_pixels, outer = frame.radii.outer;
  if (!(weight > 1)) return {};
  const double slope = (centred(m.vi, m.i) * x + centred(m.vj, m.j) * y) / (weight * level_of(sum));
  const double of_disc = 0.25 * frame.radii.disc * frame.radii.disc;
  return {.radius = radius,
          .offset = u,
          .weight = weight,
          .slope = std::fmin(std::fmax(slope, -1.0), 1.0),
          .first_moment = (of_disc - variance_t - t * t) / (2 * (radius > outer ? radius : outer)) - u,
          .second_moment = of_disc - variance_u - u * u};
}

/// Bins are half an outer radius wide.
EWALD_HOST_DEVICE inline double slope_bin_width(const IntegrationFrame& frame) { return 0.5 * frame.radii.outer; }

EWALD_HOST_DEVICE inline int slope_bin_of(const IntegrationFrame& frame, const AnnulusSlope& annulus) {
  return static_cast<int>(std::floor((annulus.radius + annulus.offset) / slope_bin_width(frame)));
}

EWALD_HOST_DEVICE inline std::int64_t* slope_sums(const IntegrationFrame& frame, SlopePass pass, int bin) {
  return frame.slope_bins[static_cast<int>(pass) * SlopeBin::count + (bin & (SlopeBin::count - 1))].sums;
}

inline constexpr double slope_unit = 1 << 20;

/// For one member of a team.
template <class Team>
EWALD_TEAM void pool_slope(const Team& team, const IntegrationFrame& frame, const AnnulusSlope& annulus, SlopePass pass,
                           double weight) {
  if (weight == 0) return;
  const int bin = slope_bin_of(frame, annulus);
  const double x = annulus.radius + annulus.offset - (bin + 0.5) * slope_bin_width(frame), w = weight * slope_unit;
  const double terms[] = {w, w * x, w * x * x, w * annulus.slope, w * annulus.slope * x};
  std::int64_t* const sums = slope_sums(frame, pass, bin);
  for (int i = 0; i < 5; ++i) team.add(sums[i], static_cast<std::int64_t>(terms[i]));
}

/// The line through the slopes in the five bins about a reflection, against the distance from its centre.
class SlopeLine {
 public:
  EWALD_HOST_DEVICE SlopeLine(const IntegrationFrame& frame, const AnnulusSlope& annulus, SlopePass pass) {
    const int middle = slope_bin_of(frame, annulus);
    double y = 0, xy = 0;
    for (int bin = middle - 2; bin <= middle + 2; ++bin) {
      const std::int64_t* const sums = slope_sums(frame, pass, bin);
      const auto sum = [sums](int i) { return static_cast<double>(sums[i]) / slope_unit; };
      const double shift = (bin + 0.5) * slope_bin_width(frame) - annulus.radius;
      w_ += sum(0);
      x_ += sum(1) + shift * sum(0);
      xx_ += sum(2) + shift * (2 * sum(1) + shift * sum(0));
      y += sum(3);
      xy += sum(4) + shift * sum(3);
    }
    // A sixth of a whole annulus's weight pulls towards a flat background, which keeps sparse frames from noise.
    const double outer_squared = 1.0 * frame.radii.outer * frame.radii.outer, ridge = outer_squared * outer_squared / 8;
    const double a = w_ + ridge, c = xx_ + ridge * outer_squared / 3, scale = 1 / (a * c - x_ * x_);
    inverse_[0] = c * scale;
    inverse_[1] = -x_ * scale;
    inverse_[2] = a * scale;
    slope = inverse_[0] * y + inverse_[1] * xy;
    rate = inverse_[1] * y + inverse_[2] * xy;
  }

  /// Of a slope + b rate, if each annulus's slope has the inverse of its weight as its variance.
  EWALD_HOST_DEVICE double variance(double a, double b) const {
    const double p = inverse_[0] * a + inverse_[1] * b, q = inverse_[1] * a + inverse_[2] * b;
    return p * p * w_ + 2 * p * q * x_ + q * q * xx_;
  }

  double slope, rate;  // Per pixel and per pixel².

 private:
  double w_ = 0, x_ = 0, xx_ = 0, inverse_[3];
};

/// Pools a slope again, with less weight if it is far from the first line, as on the edge of a shadow. For one member.
template <class Team>
EWALD_TEAM void reweigh_slope(const Team& team, const IntegrationFrame& frame, int index) {
  constexpr double outlier_chi2 = 9;
  constexpr double misfit = 0.02;  // What a line may miss of a smooth ring, as a change over one outer radius.
  const AnnulusSlope& annulus = frame.slopes[index];
  if (annulus.weight == 0) return;
  const SlopeLine line(frame, annulus, SlopePass::plain);
  const double miss = annulus.slope - line.slope - line.rate * annulus.offset, allowed = misfit / frame.radii.outer;
  const double limit = outlier_chi2 * (1 / (annulus.weight * level_of(frame.sums[index])) + allowed * allowed);
  pool_slope(team, frame, annulus, SlopePass::robust,
             miss * miss > limit ? annulus.weight * limit / (miss * miss) : annulus.weight);
}

EWALD_HOST_DEVICE inline void correct_for_slope(const IntegrationFrame& frame, int index, BoxSum& sum) {
  const AnnulusSlope& annulus = frame.slopes[index];
  if (annulus.weight == 0) return;
  const SlopeLine line(frame, annulus, SlopePass::robust);
  const double relative_curvature = line.rate + line.slope * line.slope, half = annulus.second_moment / 2;
  sum.background_variance += sum.positive_background() * line.variance(annulus.first_moment, half);
  constexpr double max_change = 0.5;  // Beyond it the background has an edge, and no series holds.
  const double change =
      std::fmin(std::fmax(line.slope * annulus.first_moment + relative_curvature * half, -max_change), max_change);
  sum.background += level_of(sum) * change * (1 + change);  // The change is relative to the disc's level.
}

}  // namespace ewald::bragg
