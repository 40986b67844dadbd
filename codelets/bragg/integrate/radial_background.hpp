// On a powder or solvent ring, the mean of the annulus is not the mean under the disc. These stages measure the
// background against the distance from the beam centre, and correct each reflection's for the difference.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/integrate/shoebox.hpp"

namespace ewald::bragg {

inline constexpr int min_pixels_in_radial_bin = 20;

/// Two sums for each of the bins that one reflection touches, in memory that its team shares.
struct RadialWindow {
  static constexpr int bins = 2 * static_cast<int>(Radii::largest_outer) + 4;
  std::int64_t sums[bins][2];

  template <class Team>
  EWALD_TEAM void clear(const Team& team) {
    team.sync();
    for (int bin = team.rank(); bin < bins; bin += team.size()) sums[bin][0] = sums[bin][1] = 0;
    team.sync();
  }
};

EWALD_HOST_DEVICE inline double radius_of(const Shoebox& box, double dx, double dy) {
  const double x = box.from_beam.x + dx, y = box.from_beam.y + dy;
  return std::sqrt(x * x + y * y);
}

EWALD_HOST_DEVICE inline int first_radial_bin(const Shoebox& box) {
  return static_cast<int>(radius_of(box, 0, 0)) - RadialWindow::bins / 2 + 1;
}

EWALD_HOST_DEVICE inline int clamp_radial_bin(const IntegrationFrame& frame, int bin) {
  return bin < 0 ? 0 : bin < frame.params.radial_bins ? bin : frame.params.radial_bins - 1;
}

template <class Team>
EWALD_TEAM void add_radial_background(const Team& team, const IntegrationFrame& frame, const Shoebox& box,
                                      const BoxSum& sum, RadialWindow& window) {
  if (!sum.is_usable()) return;
  const int first = first_radial_bin(box);
  window.clear(team);
  for_each_background_pixel(team, frame, box, sum.cut, [&](int i, int j, std::int32_t v) {
    std::int64_t* const sums = window.sums[static_cast<int>(radius_of(box, box.dx(i), box.dy(j))) - first];
    team.add(sums[0], v);
    team.add(sums[1], 1);
  });
  team.sync();
  for (int i = team.rank(); i < 2 * RadialWindow::bins; i += team.size()) {
    const std::int64_t value = window.sums[i / 2][i % 2];
    if (value != 0) team.add(frame.radial_sums[2 * clamp_radial_bin(frame, first + i / 2) + i % 2], value);
  }
}

/// A bin with too few pixels takes the line between its nearest neighbours that have enough.
EWALD_HOST_DEVICE inline void set_radial_mean(const IntegrationFrame& frame, int bin) {
  const std::int64_t* const sums = frame.radial_sums;
  const auto mean = [sums](int j) { return static_cast<double>(sums[2 * j]) / static_cast<double>(sums[2 * j + 1]); };
  int below = bin, above = bin;
  while (below >= 0 && sums[2 * below + 1] < min_pixels_in_radial_bin) --below;
  while (above < frame.params.radial_bins && sums[2 * above + 1] < min_pixels_in_radial_bin) ++above;
  if (above == frame.params.radial_bins) above = below;
  if (below < 0) below = above;
  frame.radial_means[bin] = below < 0 ? 0
                            : below == above
                                ? mean(below)
                                : mean(below) + (mean(above) - mean(below)) * (bin - below) / (above - below);
}

template <class Team>
EWALD_TEAM void correct_background(const Team& team, const IntegrationFrame& frame, const Shoebox& box, BoxSum& sum,
                                   RadialWindow& window) {
  if (!sum.is_usable() || sum.pixels == 0) return;
  constexpr std::int64_t whole = 1 << 24;
  const int first = first_radial_bin(box);
  const auto spread = [&](int i, int j, int column) {
    const double position = radius_of(box, box.dx(i), box.dy(j)) - 0.5 - first;
    const int bin = static_cast<int>(position);
    const auto upper = static_cast<std::int64_t>((position - bin) * whole);
    team.add(window.sums[bin][column], whole - upper);
    team.add(window.sums[bin + 1][column], upper);
  };
  window.clear(team);
  box.for_each(team, Circle(frame.radii.disc), [&](int i, int j) {
    if (box.is_on_panel(i, j) && is_valid(frame.image[box.pixel(i, j)])) spread(i, j, 0);
  });
  for_each_background_pixel(team, frame, box, sum.cut, [&](int i, int j, std::int32_t /*value*/) { spread(i, j, 1); });
  team.sync();
  double change[2] = {};
  for (int i = team.rank(); i < RadialWindow::bins; i += team.size()) {
    const double weight = (static_cast<double>(window.sums[i][0]) / sum.pixels -
                           static_cast<double>(window.sums[i][1]) / sum.background_pixels) /
                          whole;
    const int bin = clamp_radial_bin(frame, first + i);
    const double count = std::fmax(static_cast<double>(frame.radial_sums[2 * bin + 1]), 1.0 * min_pixels_in_radial_bin);
    change[0] += weight * frame.radial_means[bin];
    change[1] += weight * weight * std::fmax(frame.radial_means[bin], 0.0) / count;
  }
  team.sum_each(change);
  sum.background += change[0];
  sum.background_variance += change[1];
}

}  // namespace ewald::bragg
