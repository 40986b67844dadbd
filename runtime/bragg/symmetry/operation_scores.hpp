// Whether the intensities have the symmetry that they are merged in. Each operation is scored by the correlation of the
// observations that it relates, as in Evans, Acta Cryst. D62, 72 (2006), but of their ranks, so that outliers do no
// harm.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include "runtime/bragg/scale/merge.hpp"

namespace ewald::bragg {

/// Of pairs of observations. Too few give a correlation of 0 with an infinite error.
struct Agreement {
  double correlation = 0, error = HUGE_VAL;
  double expected = 0;  // What counting statistics alone would leave of a perfect correlation.
  /// The greatest share of the pairs that join one crystal to others. They would show nothing if it were misindexed.
  double share_of_one_crystal = 0;
};

struct OperationScore {
  enum class Kind { identity, inversion, rotation };
  /// A bound on its correlation as a share of the best operation's, after the errors, the noise and one
  /// bad crystal have had the benefit of the doubt. It is 1 or more if nothing speaks against the operation.
  double max_share = HUGE_VAL;
  Kind kind;
  std::string name;  // Such as "k,h,-l". A rotation also stands for its inverse, and for both with the inversion.
  Agreement agreement;
};

struct SymmetryScores {
  /// The one whose correlation is the most surely high.
  const OperationScore& best() const;
  double min_share() const;

  Agreement all;  // Of equivalents under any operation.
  std::vector<OperationScore> operations;
};

/// Crystals of a lower symmetry are indexed at random in several ways, and then all operations look alike. So for each
/// subgroup of half the order, half of the reflections sort the crystals into two indexings, and the other half are
/// scored with those made one. The result has the operations of the trial that speaks most against one of them.
/// `result` is the table's merge. It works on a sample of bounded size, on the host.
SymmetryScores score_symmetry(const Observations& table, const MergeSettings& settings, const MergeResult& result);

}  // namespace ewald::bragg
