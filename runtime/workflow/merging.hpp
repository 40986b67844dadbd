// The whole job of ewald-merge: from files of observations, or a table in memory, to merged data sets and their files.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "codelets/core/error.hpp"
#include "runtime/bragg/scale/intensity_statistics.hpp"
#include "runtime/bragg/symmetry/absences.hpp"
#include "runtime/bragg/symmetry/laue_group.hpp"
#include "runtime/io/reflections/merged_output.hpp"
#include "runtime/io/reflections/observation_input.hpp"
#include "runtime/model/verdict.hpp"

namespace ewald::workflow {

struct MergingSettings {
  /// By default the median of the crystals' cells, in the setting of the first input.
  std::optional<model::UnitCell> cell{};
  /// A Hermann-Mauguin symbol or a number. By default the group of the crystals. With "auto", the intensities choose
  /// it, and the data are reindexed to its conventional setting.
  std::string space_group{};
  /// Its cell and space group are not read. write_unmerged_mtz needs `lists_observations`.
  bragg::MergeSettings scaling{};
  /// With `scaling.anomalous`, each wavelength is a data set of its own, unless this is set.
  bool pools_wavelengths = false;
  /// Without it, intensities that lack an operation of the space group are merged, with a doubtful verdict.
  bool refuses_false_symmetry = true;
  /// The statistics' shells are of equal volume, unless their falling edges are given in Å.
  int shells = 10;
  std::vector<double> shell_edges{};
  /// "auto" may then choose any of the 230 groups, not only those of chiral molecules.
  bool is_small_molecule = false;
  /// The limit in Å of the merged reflections and their statistics. Scaling and the unmerged file have all data.
  std::optional<double> d_min{};
  /// Without `d_min`, the limit is where CC½ falls to 0.3.
  bool cuts_at_cc_half = false;
  /// Of `scaling.reference`. "auto" takes this group and its setting.
  std::optional<model::SpaceGroup> reference_group{};
  std::vector<bragg::KnownFlag> reference_flags{};
};

/// An input that one of the settings would mend, or with which it conflicts.
class MergingSettingError : public InputError {
 public:
  enum class Setting {
    cell,
    space_group,
    post_refine,
    corrects_absorption,
    reference,
    pools_wavelengths,
    d_min,
    is_small_molecule
  };
  MergingSettingError(Setting own, const std::string& message) : InputError(message), setting(own) {}
  Setting setting;
};

/// How "auto" came to its space group.
struct FoundSymmetry {
  bragg::LaueChoice laue;
  bragg::SpaceGroupChoice space_group;  // What the absences tell, even if the reference's group was taken.
  Mat3 change{};                        // From the inputs' common setting. It multiplies the column (h, k, l).
  /// What the data cannot decide, in words: also an enantiomorph.
  std::vector<std::string> undecided{};
};

struct Merged {
  bragg::MergeSettings settings{};               // With the cell and the space group that were used.
  std::vector<io::MergedSet> sets{};             // One for each wavelength, on one scale and in one indexing.
  std::vector<model::Experiment> experiments{};  // In the common setting.
  std::size_t crystals_in_other_settings = 0;    // Reindexed. A sweep counts as a crystal.
  std::size_t crystals_of_other_lattices = 0;    // Stray stills, which are in no data set.
  std::size_t rows_of_other_lattices = 0;
  std::size_t unassigned_rows = 0;   // They belong to no crystal.
  std::vector<std::string> notes{};  // What the user should know of how the input was taken.
  model::Verdict verdict{};
  std::optional<FoundSymmetry> symmetry{};
  /// The given limit, or else that of CC½ even if it was not applied, or else the edge of the data.
  double d_min = 0;
  std::optional<double> cc_half_limit{};     // If the data reach beyond it. The best of the sets'.
  std::size_t reflections_beyond_limit = 0;  // They were taken out of the sets.
  std::vector<bragg::IntensityStatistics> intensity_statistics{};  // For each set.
  std::vector<bragg::KnownFlag> free_flags{};                      // The reference's.
};

/// Reads the files that io::open_observations has opened, and computes the corrections and the partialities that
/// DIALS's files leave to their experiments, and the cells of tables that have resolutions. Throws InputError.
io::Observations read_observations(Engine& engine, std::vector<io::ObservationInput> inputs);

/// Gives the settings the intensities, or squared amplitudes, the cell, the space group and the free-R flags of an MTZ
/// or mmCIF file.
void read_reference(const std::filesystem::path& file, MergingSettings& settings);

/// Compares the inputs, brings them into one setting of their lattice, and scales and merges each data set. Waits.
/// Throws InputError, also for an input that comes twice, for one of another lattice, and for intensities that lack an
/// operation of the space group. A result whose verdict is `failed` is returned, for a look at what went wrong.
Merged merge(Engine& engine, io::Observations observations, const MergingSettings& settings = {});
/// The same from a table in memory. It may have no experiments, if the settings give the cell and the space group.
Merged merge(Engine& engine, model::Dataset dataset, const MergingSettings& settings = {});
/// The same from files, as ewald-merge takes them.
Merged merge_files(Engine& engine, std::span<const std::filesystem::path> files, const MergingSettings& settings = {});

/// What ewald-merge's --mtz and --unmerged-mtz write. Its tables come from io::write_merged_csv and those beside it.
void write_mtz(std::ostream& out, const Merged& merged);
void write_unmerged_mtz(Engine& engine, std::ostream& out, const Merged& merged);
/// What its --summary writes: JSON.
void write_summary(std::ostream& out, const Merged& merged);

}  // namespace ewald::workflow
