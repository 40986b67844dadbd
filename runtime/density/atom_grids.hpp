// The first half of the graph: from atoms to their density on a few grids.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "runtime/density/density.hpp"
#include "runtime/density/form_factor.hpp"
#include "runtime/density/transform.hpp"

namespace ewald::density {

/// The asymmetric unit of a cell that has its symmetry exactly.
struct Contents {
  Mat3 cell_axes;
  std::span<const Atom> atoms;
  std::vector<Vec3> fractions;  // Each atom's position, from 0 to 1.
};

/// Every Gaussian gets the same extra B factor, which makes the sharpest just wide enough for the finest grid. Each
/// further grid has twice the spacing, and takes those that have faded before its own resolution.
std::vector<Layer> submit_atoms(Item& item, const Contents& contents, const std::map<int, FormFactor>& form_factors,
                                double d_min);

}  // namespace ewald::density
