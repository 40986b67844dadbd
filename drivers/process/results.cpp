#include "drivers/process/results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <iostream>

#include "drivers/process/report_file.hpp"
#include "runtime/io/reflections/xds_ascii.hpp"

namespace ewald::process {

std::string ExchangeFiles::misfit(bool is_sweep) const {
  if (is_sweep && !crystfel_stream.empty()) return "--stream-file is for stills, and these frames are a rotation sweep";
  if (!is_sweep && !xds_ascii.empty()) return "--xds-ascii is for rotation sweeps, and these frames are stills";
  return {};
}

ResultFiles::ResultFiles(const Open& open, const std::filesystem::path& folder, const ExchangeFiles& exchange)
    : merged(open(folder / merged_name, FileKind::merged_mtz)),
      unmerged(open(folder / "unmerged.mtz", FileKind::unmerged_mtz)),
      report(open(folder / "report.html", FileKind::report)),
      summary(open(folder / summary_name, FileKind::summary)),
      xds_ascii(exchange.xds_ascii.empty() ? nullptr : &open(exchange.xds_ascii, FileKind::xds_ascii)),
      integrated{.expt = &open(folder / "integrated.expt", FileKind::experiments),
                 .refl = &open(folder / refl_name, FileKind::refl)} {
  if (!exchange.crystfel_stream.empty())
    integrated.crystfel_stream = &open(exchange.crystfel_stream, FileKind::crystfel_stream);
}

std::vector<ResultFiles::Writer> ResultFiles::writers(Engine& engine, const workflow::LatticeFinding& lattice,
                                                      const workflow::Processed& processed) const {
  const workflow::Merged& data = processed.merged;
  std::vector<Writer> all{{merged, [&](std::ostream& out) { workflow::write_mtz(out, data); }},
                          {summary, [&](std::ostream& out) { workflow::write_summary(out, data); }},
                          {report, [&](std::ostream& out) { write_report(out, lattice, processed); }},
                          {unmerged, [&](std::ostream& out) { workflow::write_unmerged_mtz(engine, out, data); }}};
  if (xds_ascii != nullptr && !processed.integrated.sweeps.empty()) {
    all.push_back(
        {*xds_ascii, [&](std::ostream& out) { io::write_xds_ascii(out, data.sets, data.experiments, data.settings); }});
  }
  return all;
}

void write_at_once(const std::vector<ResultFiles::Writer>& writers) {
  std::vector<std::future<void>> writing;
  writing.reserve(writers.size());
  for (const ResultFiles::Writer& own : writers)
    writing.push_back(std::async(std::launch::async, [&own] { own.file.write(own.content); }));
  for (std::future<void>& written : writing) written.get();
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
