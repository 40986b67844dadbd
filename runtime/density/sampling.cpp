#include "runtime/density/sampling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "codelets/core/error.hpp"
#include "codelets/core/fft_length.hpp"

namespace ewald::density {
namespace {

constexpr double max_points = 2e9;

/// The longest run of false, which may wrap. Some must be true.
Span longest_gap(const std::vector<bool>& occupied) {
  const int period = static_cast<int>(occupied.size());
  Span longest{0, 0};
  for (int i = 0, count = 0; i < 2 * period; ++i) {
    count = occupied[i % period] ? 0 : count + 1;
    if (count > longest.count) longest = {i + 1 - count, count};
  }
  return longest;
}

}  // namespace

Sampling::Sampling(const Mat3& cell_axes, double spacing, double d_min) {
  const double resolution = std::max(d_min, 2 * spacing);
  reach = (1 + 1e-9) / (resolution * resolution);
  double points = 1;
  for (int i = 0; i < 3; ++i) {
    const double side = length(cell_axes.row[i]);
    box.period[i] = box.stored[i] = fast_length(side / spacing);
    box.highest[i] = std::min(static_cast<int>(side / resolution + 1e-6), (box.period[i] - 1) / 2);
    steps.row[i] = cell_axes.row[i] / box.period[i];
    points *= box.period[i];
  }
  if (points > max_points) {
    throw InputError(fmt::format("at {} Å this cell needs a grid of {} x {} x {} points, but the limit is {:g}", d_min,
                                 box.period[0], box.period[1], box.period[2], max_points));
  }
  const Mat3 dual = inverse(steps);
  steps_per_angstrom = {length(dual.column(0)), length(dual.column(1)), length(dual.column(2))};
}

void Sampling::crop(const std::vector<Vec3>& positions, double reach) {
  for (int i = 0; i < 3; ++i) {
    const int period = box.period[i];
    std::vector<bool> occupied(period);
    for (const Vec3& position : positions) occupied[wrap(static_cast<int>(position[i] * period), period)] = true;
    // The grid system rounds a radius up, counts from both faces of a cell, and may find the next cell on a tie.
    const int margin = static_cast<int>(reach * steps_per_angstrom[i]) + 3;
    const Span gap = longest_gap(occupied);
    if (gap.count <= 2 * margin) continue;
    box.shift[i] = wrap(gap.first + gap.count - margin, period);
    box.stored[i] = period - gap.count + 2 * margin;
  }
}

}  // namespace ewald::density
