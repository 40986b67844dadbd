// The solvent's two stages, for a core or a CUDA thread.
#pragma once

#include <cmath>

#include "codelets/density/solvent.hpp"

namespace ewald::density {

EWALD_HOST_DEVICE inline std::size_t row_start(const Box& box, int y, int z) {
  return (std::size_t(wrap(z, box.period[2])) * box.period[1] + wrap(y, box.period[1])) * box.period[0];
}

/// Marks every `stride`-th row of one image of a sphere, from the row `first` on.
EWALD_HOST_DEVICE inline void cover(const Envelope::Params& params, const Sphere& sphere, const Operation& operation,
                                    int first, int stride, std::uint8_t* covered) {
  const Box& box = params.box;
  double centre[3];
  int lowest[3], count[3];
  for (int i = 0; i < 3; ++i) {
    const int(&row)[3] = operation.rotation[i];
    const double moved = dot({1.0 * row[0], 1.0 * row[1], 1.0 * row[2]}, sphere.centre);
    centre[i] = box.period[i] * (moved + 1.0 * operation.translation[i] / Operation::denominator);
    lowest[i] = static_cast<int>(std::ceil(centre[i] - sphere.radius * params.steps_per_angstrom[i]));
    count[i] = static_cast<int>(std::floor(centre[i] + sphere.radius * params.steps_per_angstrom[i])) + 1 - lowest[i];
  }
  const Vec3 along = params.steps.row[0];
  for (int row = first; row < count[1] * count[2]; row += stride) {
    const int y = lowest[1] + row % count[1];
    const int z = lowest[2] + row / count[1];
    const Vec3 start = Vec3{-centre[0], y - centre[1], z - centre[2]} * params.steps;
    const double nearest = -dot(start, along) / dot(along, along);
    const Vec3 gap = start + nearest * along;
    const double room = sphere.radius * sphere.radius - dot(gap, gap);
    if (room < 0) continue;
    const double half = std::sqrt(room / dot(along, along));
    std::uint8_t* const points = covered + row_start(box, y, z);
    const int from = static_cast<int>(std::ceil(nearest - half)), to = static_cast<int>(std::floor(nearest + half));
    for (int x = from, place = wrap(from, box.period[0]); x <= to;
         ++x, place = place + 1 < box.period[0] ? place + 1 : 0)
      points[place] = 1;
  }
}

EWALD_HOST_DEVICE inline bool is_solvent(const Box& box, In<Offset> offsets, const std::uint8_t* covered, int x, int y,
                                         int z) {
  for (const Offset& offset : offsets) {
    const std::size_t row = row_start(box, y + offset.steps[1], z + offset.steps[2]);
    if (covered[row + wrap(x + offset.steps[0], box.period[0])] == 0) return true;
  }
  return false;
}

}  // namespace ewald::density
