// Gives crystals one indexing without a reference, after Brehm and Diederichs, Acta Cryst. D70, 101 (2014). Each
// crystal is compared with the merge of the others, not with each of them, so time and memory are linear in the
// observations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/bragg/symmetry/equivalents.hpp"

namespace ewald::bragg {

/// Indexing lets lengths differ by 2 % from the cell's, so it can swap two axes that differ by as much.
inline constexpr double ambiguous_obliquity = 1.2;

/// Which of a sample's reflections are used. The even ones can then test the result.
enum class Fold : std::uint8_t { all, odd };

struct CrystalSorting {
  std::vector<std::size_t> turns;  // For each crystal, the rotation that multiplies its indices.
  /// Only with Fold::all, as the next: over its next best indexing, in the standard deviations that unrelated crystals
  /// would give.
  std::vector<double> leads;
  std::vector<ReferenceIntensity> mean_ranks;  // Of the unique reflections of the subgroup, in that indexing.
};

/// `rotations` are the lattice's and the sample's, and `subgroup` has those of the crystals. Of the indexings that do
/// as well, it takes the one that most crystals have already.
CrystalSorting sort_crystals(const Equivalents& sample, const Rotations& rotations, const Subgroup& subgroup,
                             Fold fold);

}  // namespace ewald::bragg
