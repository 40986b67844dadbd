// The Laue group of unscaled intensities, from the correlation under each rotation of their lattice (Evans, Acta Cryst.
// D62, 72, 2006 and D67, 282, 2011).
#pragma once

#include <string>
#include <vector>

#include "runtime/bragg/symmetry/operation_scores.hpp"

namespace ewald::bragg {

struct LaueChoice {
  struct Rotation {
    std::string name;  // Such as "k,h,-l", on the conventional axes of `lattice`.
    int order;         // 1 for repeated observations and Friedel mates.
    Agreement agreement;
    bool is_in_group;
  };
  struct Candidate {
    model::SpaceGroup group;
    double probability;
  };

  model::SpaceGroup group;  // The most probable, with neither screw axes nor mirrors.
  Mat3 change;              // It multiplies the given axes, as rows, and the column (h, k, l).
  model::UnitCell cell;     // The conventional one.
  std::string lattice;      // The highest that the cell allows, such as tP.
  std::vector<Rotation> rotations;
  std::vector<Candidate> candidates;  // With 1 % or more, in falling probability. One may come in several orientations.
  /// The crystals have too little in common to show it if they had a lower symmetry, and were indexed at random.
  bool may_be_mixed = false;

  bool is_decided() const {
    constexpr double min_probability = 0.95;
    return candidates[0].probability >= min_probability && !may_be_mixed;
  }
};

/// The table's indices are those of `cell`, in any setting: they tell its centring themselves. Unless the crystals are
/// consistently indexed, each may be in any indexing of the lattice, and still is after the change. It works on a
/// sample of bounded size, on the host.
LaueChoice find_laue_group(const Observations& table, const model::UnitCell& cell, bool is_consistently_indexed);

/// With the centring, such as "C 1 2/m 1" or "P -3 m 1".
std::string laue_symbol(const model::SpaceGroup& group);

}  // namespace ewald::bragg
