// A lattice's reduced cell and its twofold axes. They are defined in symmetry.cpp, since gemmi's header for them can be
// compiled only once in a program.
#pragma once

#include <utility>
#include <vector>

#include "runtime/model/symmetry.hpp"

namespace ewald::model {

/// The matrix that multiplies the axes of a primitive cell, as rows, to give those of its Niggli cell.
Mat3 to_niggli(const UnitCell& primitive);

/// Each with its obliquity in degrees. They act on columns of coordinates in the reduced cell.
std::vector<std::pair<Mat3, double>> twofold_rotations(const UnitCell& reduced, double max_obliquity);

}  // namespace ewald::model
