// Merged intensities and their statistics, as MTZ, as CSV and as a table.
#pragma once

#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "runtime/bragg/scale/merging_statistics.hpp"
#include "runtime/bragg/symmetry/free_flags.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::io {

/// The data set of one wavelength.
struct MergedSet {
  double wavelength = 0;           // Å, or 0 if it is not known.
  model::ReflectionTable table{};  // What was merged. `result` refers to its entries and rows.
  bragg::MergeResult result{};
  std::vector<bragg::ShellStatistics> shells{};  // The last is the whole set.
};

/// The bytes of a file with IMEAN and, for mates that were kept apart, I(+) and I(-). The wavelength may be 0.
std::string format_mtz(std::span<const bragg::MergedReflection> reflections, const bragg::MergeSettings& settings,
                       double wavelength, const std::string& program = "ewald-merge");
/// The same, and then the amplitudes and the flags that refinement needs. Several sets each get a dataset, and columns
/// such as IMEAN_WAVE1 and I_WAVE1(+).
std::string format_mtz(std::span<const MergedSet> sets, const bragg::MergeSettings& settings,
                       std::span<const bragg::KnownFlag> known_flags = {});
/// The scaled observations, with a batch for each frame of a sweep or for each crystal on a still. Throws InputError
/// if the format has too few numbers for those.
void write_unmerged_mtz(Engine& engine, std::ostream& out, std::span<const MergedSet> sets,
                        std::span<const model::Experiment> experiments, const bragg::MergeSettings& settings);

/// With several sets, these three end each row with the wavelength. A Friedel mate that was kept apart has the negated
/// indices.
void write_merged_csv(std::ostream& out, std::span<const MergedSet> sets);
void write_statistics_csv(std::ostream& out, std::span<const MergedSet> sets);
void write_scales_csv(std::ostream& out, std::span<const MergedSet> sets);

std::string format_statistics_table(std::span<const bragg::ShellStatistics> shells);

}  // namespace ewald::io
