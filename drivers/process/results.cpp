#include "drivers/process/results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <iostream>

#include "drivers/process/report_file.hpp"

namespace ewald::process {

ResultFiles::ResultFiles(const Open& open, const std::filesystem::path& folder)
    : merged(open(folder / merged_name, FileKind::merged_mtz)),
      unmerged(open(folder / "unmerged.mtz", FileKind::unmerged_mtz)),
      report(open(folder / "report.html", FileKind::report)),
      summary(open(folder / summary_name, FileKind::summary)),
      integrated{.expt = &open(folder / "integrated.expt", FileKind::experiments),
                 .refl = &open(folder / refl_name, FileKind::refl)} {}

void ResultFiles::write(Engine& engine, const workflow::LatticeFinding& lattice, const workflow::Processed& processed,
                        const std::function<void(const OutputFile&)>& written) const {
  const auto write_one = [&](const OutputFile& file, const std::function<void(std::ostream&)>& content) {
    file.write(content);
    if (written) written(file);
  };
  write_one(merged, [&](std::ostream& out) { workflow::write_mtz(out, processed.merged); });
  write_one(summary, [&](std::ostream& out) { workflow::write_summary(out, processed.merged); });
  write_one(report, [&](std::ostream& out) { write_report(out, lattice, processed); });
  write_one(unmerged, [&](std::ostream& out) { workflow::write_unmerged_mtz(engine, out, processed.merged); });
}

void make_folder(const std::filesystem::path& folder) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) throw InputError(fmt::format("{}: cannot be written: {}", folder.string(), failure.message()));
}

void print_results(const workflow::Processed& processed) {
  std::cout << io::format_statistics_table(processed.merged.sets[0].shells) << '\n'
            << report::plain_table(table_one(processed)) << std::flush;
}

std::string cause_of_failure(const model::Verdict& verdict) {
  return std::ranges::max_element(verdict.findings, {}, &model::Finding::grade)->reason;
}

}  // namespace ewald::process
