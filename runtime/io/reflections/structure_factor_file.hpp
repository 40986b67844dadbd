// Merged structure factors from MTZ and mmCIF files.
#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "codelets/core/linear.hpp"

namespace ewald::io {

/// Labels as the file spells them; for mmCIF, without "_refln.".
struct StructureFactorColumns {
  /// One column, or the (+) and (-) columns of an anomalous pair. By default the file's first amplitudes, or else its
  /// first intensities.
  std::vector<std::string> values;
  std::string phase;          // None by default.
  std::string space_group{};  // A Hermann-Mauguin symbol that replaces the file's.
};

/// Rows without a value are left out. With phases, the rows are expanded to every index and have no symmetry left.
struct StructureFactorList {
  std::vector<std::array<int, 3>> indices;
  std::vector<double> values;
  std::vector<double> phases_deg;
  bool are_intensities = false;
  std::vector<Mat3> operations;  // They act on the column (h, k, l).
  bool friedel = false;
  std::vector<Mat3> crystal_operations;  // Of the file's space group, whether or not the rows were expanded.
  std::array<double, 6> unit_cell{};     // Zero if the file has none.
  std::string hall{};                    // The space group's symbol, if it is in a tabulated setting.
  /// For the free R factor, as an MTZ file has them. In mmCIF, the status f gives 0 and the status o gives 1.
  std::vector<std::pair<std::array<int, 3>, int>> free_flags{};
};

/// Whether the name ends in .mtz, .cif, .mmcif, .ent or (by a slip) .pdb, before any .gz or .bz2.
bool is_structure_factor_file(const std::filesystem::path& file);

/// Throws InputError, naming the file.
StructureFactorList read_structure_factors(const std::filesystem::path& file,
                                           const StructureFactorColumns& columns = {});

}  // namespace ewald::io
