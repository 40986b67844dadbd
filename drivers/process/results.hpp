// The files and the table with which a job ends.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/workflow/processing.hpp"

namespace ewald::process {

/// The files for other programs that are asked for. Either may be empty.
struct ExchangeFiles {
  /// Why one of them cannot be had of such frames, or nothing.
  std::string misfit(bool is_sweep) const;

  std::filesystem::path crystfel_stream, xds_ascii;
};

struct ResultFiles {
  using Open = std::function<const OutputFile&(const std::filesystem::path&, FileKind)>;
  static constexpr char merged_name[] = "merged.mtz", summary_name[] = "summary.json", refl_name[] = "integrated.refl";

  ResultFiles(const Open& open, const std::filesystem::path& folder, const ExchangeFiles& exchange);

  struct Writer {
    const OutputFile& file;
    std::function<void(std::ostream&)> content;
  };
  /// For the files of the merge, the smallest first. They refer to the arguments. Stills have no XDS_ASCII.
  std::vector<Writer> writers(Engine& engine, const workflow::LatticeFinding& lattice,
                              const workflow::Processed& processed) const;

  const OutputFile &merged, &unmerged, &report, &summary, *xds_ascii;
  workflow::IntegrationOutputs integrated;
};

/// Each on a thread of its own. Waits.
void write_at_once(const std::vector<ResultFiles::Writer>& writers);

/// Throws InputError.
void make_folder(const std::filesystem::path& folder);

void print_results(const workflow::Processed& processed);

/// For a job that has no result.
std::string cause_of_failure(const model::Verdict& verdict);

}  // namespace ewald::process
