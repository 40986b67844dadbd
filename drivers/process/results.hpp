// The files and the table with which a job ends.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "runtime/workflow/processing.hpp"

namespace ewald::process {

struct ResultFiles {
  using Open = std::function<const OutputFile&(const std::filesystem::path&, FileKind)>;
  static constexpr char merged_name[] = "merged.mtz", summary_name[] = "summary.json", refl_name[] = "integrated.refl";

  ResultFiles(const Open& open, const std::filesystem::path& folder);
  /// `written` is told of each file at once.
  void write(Engine& engine, const workflow::LatticeFinding& lattice, const workflow::Processed& processed,
             const std::function<void(const OutputFile&)>& written = {}) const;

  const OutputFile &merged, &unmerged, &report, &summary;
  workflow::IntegrationOutputs integrated;
};

/// Throws InputError.
void make_folder(const std::filesystem::path& folder);

void print_results(const workflow::Processed& processed);

/// For a job that has no result.
std::string cause_of_failure(const model::Verdict& verdict);

}  // namespace ewald::process
