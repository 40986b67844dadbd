// How the inputs of a merge are compared, and how its data sets are brought together.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/workflow/merging.hpp"

namespace ewald::workflow {

/// A crystal on a still, or a sweep.
struct Member {
  std::size_t source;
  std::size_t first_entry, entries;  // Of the table.
  std::size_t first_row, rows;
  std::uint32_t experiment;
};

/// For each entry of an input that has the column `d`, the cell of its crystal or else the one of all, if that is well
/// determined.
std::vector<std::optional<model::UnitCell>> fit_cells(const io::ObservationInput& input,
                                                      std::span<const model::Hkl> hkl);

struct CommonSetting {
  model::UnitCell cell;
  model::SpaceGroup space_group;
  /// For each member, the matrix that multiplies its column (h, k, l). Nothing for a stray still of another lattice.
  std::vector<std::optional<Mat3>> changes;
};

/// Throws InputError for an input of another lattice or space group.
CommonSetting find_common_setting(const io::Observations& observations, std::span<const Member> members,
                                  const MergingSettings& settings);

auto& largest_of(auto& sets) {
  return *std::ranges::max_element(sets, {}, [](const io::MergedSet& set) { return set.table.hkl.size(); });
}

/// The matrix multiplies the column (h, k, l).
inline model::Miller changed(const model::Miller& hkl, const Mat3& change) {
  const auto [h, k, l] = rounded(change * model::to_vector(hkl));
  return {static_cast<int>(h), static_cast<int>(k), static_cast<int>(l)};
}

/// A setting in which to merge, with the matrix that takes the column (h, k, l) there.
struct Reindexed {
  model::UnitCell cell;
  model::SpaceGroup space_group;
  Mat3 change;
};

/// That of the Laue group, or the reference's. Throws MergingSettingError if the two do not go together.
Reindexed setting_for(const bragg::LaueChoice& laue, const MergingSettings& settings);
/// `merged` is in the `first` setting. Returns the one that follows from its absences, with the change from the first.
Reindexed choose_space_group(const Merged& merged, const Reindexed& first, const MergingSettings& settings,
                             FoundSymmetry& found);
/// Sets what is undecided, and adds it to the verdict.
void judge_symmetry(const MergingSettings& settings, Merged& merged);

/// Throws InputError if two sources hold the same measurements, wholly or of any crystal or frame.
void refuse_duplicates(const io::Observations& observations);

/// Tells wavelengths that were chosen apart from the jitter of one. The groups are in the order of the input. Throws
/// InputError if there are too many, or several inputs and one whose wavelength is not known.
std::vector<std::vector<Member>> group_by_wavelength(const io::Observations& observations,
                                                     std::span<const Member> members);

/// Gives `result` the scale and the B factor of `standard`. False if they have no signal in common.
bool scale_to(const bragg::MergeResult& standard, const model::UnitCell& cell, bragg::MergeResult& result);

}  // namespace ewald::workflow
