// The flags that set reflections aside for the free R factor (Brünger, Nature 355, 472, 1992).
#pragma once

#include <map>
#include <span>
#include <utility>
#include <vector>

#include "runtime/model/symmetry.hpp"

namespace ewald::bragg {

using KnownFlag = std::pair<model::Miller, int>;

/// A flag depends only on the indices, and is the same for all that a rotation of the lattice relates. So twinning or
/// another indexing cannot bring a free reflection together with a working one, and all data of one crystal form agree.
class FreeFlags {
 public:
  /// They run from 0 to 19, and 0 is free. With `known` flags, a reflection has its own or that of one that the lattice
  /// relates to it, and the others have the same values in the same shares.
  FreeFlags(const model::SpaceGroup& group, const model::UnitCell& cell, std::span<const KnownFlag> known = {});

  int of(const model::Miller& hkl) const;

 private:
  model::Miller in_lattice(const model::Miller& hkl) const;

  model::SpaceGroup group_;
  std::vector<Mat3> rotations_;
  std::map<model::Miller, int> of_reflections_, of_lattice_;
  std::vector<int> values_;
};

}  // namespace ewald::bragg
