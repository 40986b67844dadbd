// The Bravais lattices that a cell comes near to (Le Page, J. Appl. Cryst. 15, 255, 1982).
#pragma once

#include <string>
#include <vector>

#include "runtime/model/symmetry.hpp"

namespace ewald::bragg {

struct BravaisLattice {
  std::string symbol;       // Such as tP.
  model::SpaceGroup group;  // With all its rotations, and neither screw axes nor mirrors.
  Mat3 change;              // Times the given axes, as rows, it gives the conventional ones.
  double obliquity = 0;     // The greatest of its twofold axes, in degrees.
};

/// For right-handed axes of a primitive cell. The highest symmetry comes first, and the last is aP on the Niggli cell.
std::vector<BravaisLattice> bravais_lattices(const Mat3& axes, double max_obliquity);

model::UnitCell niggli_cell(const model::UnitCell& cell, const model::SpaceGroup& group);

}  // namespace ewald::bragg
