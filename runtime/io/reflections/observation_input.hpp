// Files of integrated observations: Ewald's HDF5, text tables, and DIALS's .refl with .expt.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "runtime/engine/engine.hpp"
#include "runtime/model/dataset.hpp"

namespace ewald::io {

/// What some files hold. An experiment has only what its file tells: that of a text table has no crystal, no detector
/// and a wavelength of 0.
struct Observations : model::Dataset {
  struct Source {
    std::string name;
    std::size_t entries = 0;  // Consecutive ones, of the table's `crystals`.
    bool tells_space_group = true;
    /// If it has no crystals: empty, or for each entry the cell that its resolutions tell.
    std::vector<std::optional<model::UnitCell>> fitted_cells{};
  };

  std::vector<Source> sources{};     // The files in their order.
  std::size_t unassigned_rows = 0;   // They belong to no crystal, and are not in the table.
  std::vector<std::string> notes{};  // What the user should know of how the files were taken.
};

/// A file that is open, but whose columns are still to be read, so that those of several go straight into one array.
/// Every failure is an InputError that names the file.
struct ObservationInput {
  /// `d` is no column of the table. Only an input without crystals has it.
  enum Column { intensity, sigma, background, rlp, partiality, dpsi, phi, flux, fit_share, i_sum, sigma_sum, d, x, y };
  /// As in Ewald's own files.
  static constexpr std::array column_names{"i_prf", "sigma_prf", "background", "rlp",       "partiality", "dpsi", "phi",
                                           "flux",  "fit_share", "i_sum",      "sigma_sum", "d",          "x",    "y"};
  /// Whether the column is read, for sweeps or for stills.
  static bool is_wanted(int column, bool of_sweeps, bool with_positions) {
    if (column == x || column == y) return with_positions;
    return of_sweeps ? column != background && column != dpsi : column < phi || column > fit_share;
  }

  std::string name;
  std::vector<model::ReflectionTable::Crystal> crystals{};
  std::vector<model::Experiment> experiments{};
  bool tells_space_group = true;
  std::size_t unassigned_rows = 0;
  std::vector<std::string> notes{};
  /// DIALS leaves these to be computed from the experiments. The column, `rlp` or `partiality`, reads as 1.
  bool lacks_corrections = false, lacks_partiality = false;

  using Target = std::variant<std::span<float>, std::span<double>>;
  bool has_doubles = true;
  /// Each is called once, and may then free its column. It is empty for a column that the file lacks.
  std::function<void(std::span<model::Hkl>)> read_hkl{};
  std::function<void(std::span<std::int16_t>)> read_panel{};  // With positions, and with `lacks_corrections`.
  std::array<std::function<void(Target)>, column_names.size()> read{};

  bool has_sweeps() const { return read[phi] != nullptr; }
  std::size_t size() const {
    std::size_t total = 0;
    for (const auto& crystal : crystals) total += crystal.count;
    return total;
  }
};

/// The experiment of rows whose file tells none.
inline model::Experiment unknown_experiment() { return {.beam = {.wavelength = 0}, .detector = nullptr}; }

/// `with_positions` adds the columns x and y, and but for a text table panel, which merging does not need.
ObservationInput open_observation_input(const std::filesystem::path& path, bool with_positions = false);
ObservationInput open_csv_input(const std::filesystem::path& file, bool with_positions = false);
/// `expt` may be empty.
ObservationInput open_refl_input(const std::filesystem::path& file, const std::filesystem::path& expt,
                                 bool with_positions = false);
/// Files of any of these kinds, which must be all of stills or all of sweeps. The n-th .expt goes with the n-th .refl.
std::vector<ObservationInput> open_observations(std::span<const std::filesystem::path> files,
                                                bool with_positions = false);

/// Joins the inputs, and takes their experiments from them. Keeps the doubles of stills if any input has them. Gives a
/// column that only some inputs have a value that changes nothing for the others.
Observations read_observations(Engine& engine, std::span<ObservationInput> inputs);

}  // namespace ewald::io
