// The space group, from the reflections that screw axes and glide planes leave out.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/bragg/scale/merge.hpp"

namespace ewald::bragg {

struct SpaceGroupChoice {
  struct Candidate {
    model::SpaceGroup group;
    double probability;
  };

  model::SpaceGroup group;  // The most probable, in its standard setting.
  Mat3 change;              // To that setting. It multiplies the axes, as rows, and the column (h, k, l).
  /// They have the same absences, as an enantiomorph has.
  std::vector<model::SpaceGroup> indistinguishable;
  /// One for each set of absences with 1 % or more, in falling probability. One may come on several choices of axes.
  std::vector<Candidate> candidates;
  /// Such as "0k0", after the change: the axes and planes on which the candidates differ.
  std::vector<std::string> undecided_zones;

  bool is_decided() const {
    constexpr double min_probability = 0.95;
    return candidates[0].probability >= min_probability;
  }
};

/// The reflections were merged in `laue_group`, as find_laue_group gives it. Only a small molecule may have one of the
/// groups with mirrors or a centre of symmetry.
SpaceGroupChoice find_space_group(std::span<const MergedReflection> reflections, const model::SpaceGroup& laue_group,
                                  const model::UnitCell& cell, bool is_small_molecule);

}  // namespace ewald::bragg
