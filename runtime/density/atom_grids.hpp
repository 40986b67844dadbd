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
struct LevelChoice {
  static constexpr int max_levels = 5;

  /// B factors here are a Gaussian's narrowest, without the blur.
  LevelChoice(double sharpest_b, double d_min);
  double spacing_of(int level) const { return finest_spacing * (1 << level); }
  /// Infinite before the second level and after the last.
  double min_b(int level) const;
  int level_of(double b) const;

  double sharpest, blur, finest_spacing;
};

std::vector<Layer> submit_atoms(Item& item, const Contents& contents, const std::map<int, FormFactor>& form_factors,
                                double d_min);

}  // namespace ewald::density
