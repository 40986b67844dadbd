// A sample of scaled observations, grouped by unique reflection, for tests of their symmetry.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/bragg/scale/merge.hpp"
#include "runtime/bragg/symmetry/rotations.hpp"

namespace ewald::bragg {

struct Equivalent {
  std::uint32_t crystal;  // Among those of the sample. A sweep is one.
  /// Its indices are those of its unique reflection times this one of the group's rotations, and negated if it is a
  /// mate.
  std::uint8_t rotation;
  bool is_mate;
  float rank;         // Of its intensity among those of like resolution, from -0.5 to 0.5.
  float reliability;  // The share of the intensities' variance there that is not its own noise.
};

struct Equivalents {
  std::size_t reflections() const { return starts.size() - 1; }
  std::span<const Equivalent> of(std::size_t reflection) const {
    return std::span(all).subspan(starts[reflection], starts[reflection + 1] - starts[reflection]);
  }

  std::vector<Equivalent> all;
  std::vector<std::size_t> starts{0};
  std::vector<model::Miller> uniques;
  std::vector<Subgroup> stabilizers;  // Of each reflection: the rotations that take it to itself or to its mate.
  std::size_t crystals = 0;
  /// Many crystals, with only their strong spots. That a reflection is listed then tells that it is strong.
  bool is_spot_list = false;
  bool has_all_crystals = true;  // They then have the table's numbers.
};

/// The innermost reflections of an even choice of crystals, so the time does not grow with the table. Outliers are
/// among them, since rejection would hide what is tested. Reflections that an operation leaves in place are not: two of
/// their observations are related by several operations. `result` is the table's merge.
Equivalents sample_equivalents(const Observations& table, const MergeSettings& settings, const MergeResult& result);

/// The same before scaling, with up to `count` observations, and with the reflections that an operation leaves in
/// place. A rough scale is taken out of each still and each part of a sweep. `change` multiplies the column (h, k, l)
/// to give the indices of `cell`, on which the rotations act. Those that the centring of `group` forbids are left out.
Equivalents sample_unscaled(const Observations& table, const Mat3& change, const model::UnitCell& cell,
                            const model::SpaceGroup& group, const Rotations& rotations, std::size_t count);

}  // namespace ewald::bragg
