// The grids that a resolution needs.
#pragma once

#include <vector>

#include "codelets/density/box.hpp"

namespace ewald::density {

/// The finest grid has this many times the points that the resolution needs along each axis.
inline constexpr double oversampling = 1.5;

struct Sampling {
  /// The whole cell, with points at most `spacing` apart. Throws InputError if there would be too many.
  Sampling(const Mat3& cell_axes, double spacing, double d_min);

  /// Stores only the part within `reach` (Å) of these fractional positions, which lie from 0 to 1.
  void crop(const std::vector<Vec3>& positions, double reach);

  Box box{};
  Mat3 steps;               // As rows, in Å.
  Vec3 steps_per_angstrom;  // How far a sphere reaches along each axis.
  double reach = 0;         // The largest 1/d² that it holds.
};

}  // namespace ewald::density
