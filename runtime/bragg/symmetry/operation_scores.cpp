#include "runtime/bragg/symmetry/operation_scores.hpp"

#include <algorithm>
#include <numeric>

#include "runtime/bragg/symmetry/correlation.hpp"
#include "runtime/bragg/symmetry/crystal_sorting.hpp"

namespace ewald::bragg {
namespace {

constexpr double doubt_in_errors = 3;          // How far each correlation is moved in favour of the symmetry.
constexpr double min_best_correlation = 0.05;  // Below it, no operation is a standard for the others.

double lower_bound_of(const OperationScore& score) {
  // Observations of the same indices share errors, such as absorption, that true equivalents do not.
  constexpr double identity_discount = 0.75;
  return (score.kind == OperationScore::Kind::identity ? identity_discount : 1) *
         (score.agreement.correlation - doubt_in_errors * score.agreement.error);
}

void compare_with_best(SymmetryScores& scores) {
  const double standard = lower_bound_of(scores.best()), expected = scores.best().agreement.expected;
  if (!(standard > min_best_correlation)) return;
  for (OperationScore& score : scores.operations) {
    const Agreement& own = score.agreement;
    if (score.kind == OperationScore::Kind::identity || !(own.expected > 0) || own.share_of_one_crystal >= 1) continue;
    const double upper_bound = std::max(own.correlation, 0.0) + doubt_in_errors * own.error;
    score.max_share = upper_bound / (1 - own.share_of_one_crystal) * std::max(expected / own.expected, 1.0) / standard;
  }
}

/// Of every `stride`-th reflection, after each crystal's indices were multiplied by its rotation in `turns`.
SymmetryScores score(const Equivalents& sample, const Rotations& rotations, std::span<const std::size_t> turns,
                     std::size_t stride) {
  const std::size_t inversion = rotations.size();
  std::vector<std::size_t> bins(rotations.size() + 1);
  const Correlation all = correlate(sample, rotations, turns, stride, bins, Counting::reflections)[0];
  std::iota(bins.begin(), bins.end(), 0);
  const std::vector<Correlation> each = correlate(sample, rotations, turns, stride, bins, Counting::reflections);
  using Kind = OperationScore::Kind;
  SymmetryScores scores{all.agreement(),
                        {{.kind = Kind::inversion, .name = "-h,-k,-l", .agreement = each[inversion].agreement()}}};
  for (std::size_t i = 0; i < rotations.size(); ++i) {
    if (rotations.between(rotations.identity(), i) != i) continue;
    scores.operations.push_back({.kind = i == rotations.identity() ? Kind::identity : Kind::rotation,
                                 .name = name_of(rotations.matrices()[i]),
                                 .agreement = each[i].agreement()});
  }
  compare_with_best(scores);
  return scores;
}

}  // namespace

const OperationScore& SymmetryScores::best() const { return *std::ranges::max_element(operations, {}, lower_bound_of); }

double SymmetryScores::min_share() const {
  return std::ranges::min_element(operations, {}, &OperationScore::max_share)->max_share;
}

SymmetryScores score_symmetry(const Observations& table, const MergeSettings& settings, const MergeResult& result) {
  const Equivalents sample = sample_equivalents(table, settings, result);
  const Rotations rotations(settings.space_group.rotations());
  SymmetryScores scores = score(sample, rotations, std::vector(sample.crystals, rotations.identity()), 1);
  if (sample.crystals < 2) return scores;
  for (const Subgroup& subgroup : rotations.halves()) {
    SymmetryScores trial = score(sample, rotations, sort_crystals(sample, rotations, subgroup, Fold::odd).turns, 2);
    if (trial.min_share() < std::min(scores.min_share(), 1.0)) scores.operations = std::move(trial.operations);
  }
  return scores;
}

}  // namespace ewald::bragg
