// Case files for tests, made by changing the keys of a small one.
#pragma once

#include <map>
#include <string>

#include "runtime/io/cases/case_file.hpp"
#include "tests/codelets/diffraction/recipe.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::simulate {

/// "table.key" to TOML text, where an empty text removes the key; "panel" is the one [[detector.panel]]. A name
/// that starts with '@' is a side file and its content.
using Changes = std::map<std::string, std::string>;

inline std::filesystem::path write_case(const testing::TemporaryFolder& folder, Changes changes,
                                        const std::string& name = "case.toml") {
  changes.insert({{"beam.wavelength_A", "1.2"},
                  {"crystal.unit_cell", "[24, 27, 30, 90, 90, 90]"},
                  {"crystal.orientation_deg", "[23, -41, 67]"},
                  {"crystal.ncells", "[8, 9, 7]"},
                  {"structure_factors.default_value", "100"},
                  {"detector.pixel_size_mm", "0.3"},
                  {"detector.oversample", "1"},
                  {"detector.panel_size_px", "[24, 16]"},
                  {"panel.origin_mm", "[2, 14, -60]"}});
  std::map<std::string, std::string> tables;
  for (const auto& [key, text] : changes) {
    const std::size_t dot = key.find('.');
    if (key[0] == '@') {
      folder.write(key.substr(1), text);
    } else if (!text.empty()) {
      tables[dot == std::string::npos ? "" : key.substr(0, dot)] += key.substr(dot + 1) + " = " + text + "\n";
    }
  }
  std::string text;
  for (const auto& [table, lines] : tables) {
    text += table.empty() ? "" : table == "panel" ? "[[detector.panel]]\n" : "[" + table + "]\n";
    text += lines;
  }
  return folder.write(name, text);
}

/// Leaves to an experiment everything that it can give.
inline Changes from_experiment(const std::string& file, Changes changes) {
  changes.insert({{"experiment.file", "'" + file + "'"},
                  {"beam.wavelength_A", ""},
                  {"crystal.unit_cell", ""},
                  {"crystal.orientation_deg", ""},
                  {"detector.pixel_size_mm", ""},
                  {"detector.panel_size_px", ""},
                  {"panel.origin_mm", ""}});
  return changes;
}

/// Reads and computes a case in this process.
inline diffraction::Datasets compute(const std::filesystem::path& file) {
  SideFiles side_files(testing::shared_engine);
  const Case given = read_case(file, side_files);
  diffraction::Result result;
  given.naming_files(
      [&] { result = diffraction::Simulator(testing::shared_engine()).submit(given.shot, given.request).get(); });
  return datasets_of(result, given.request);
}

inline diffraction::Datasets compute(const Changes& changes) {
  const testing::TemporaryFolder folder;
  return compute(write_case(folder, changes));
}

}  // namespace ewald::simulate
