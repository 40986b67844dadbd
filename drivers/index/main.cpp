#include <fmt/format.h>

#include "drivers/cli/driver.hpp"
#include "runtime/io/crystfel/geom_file.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/reflections/spot_input.hpp"

namespace ewald::indexing {
namespace {

constexpr char usage[] = R"(
Finds the lattice of a sweep or of stills from their spots, without a cell.

  ewald-index SPOTS.csv --experiment GEOMETRY.expt [-o INDEXED.expt] [--summary FILE.json]
)";

struct Options {
  std::string experiment, output, summary;
};

std::array<double, 6> entries_of(const model::UnitCell& cell) {
  return {cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma};
}

double indexed_share(const bragg::Autoindexing& found) {
  return static_cast<double>(found.indexed_spots) / static_cast<double>(found.spots);
}

std::string summary_of(const bragg::Autoindexing& found) {
  std::string bravais = "null", cell = "null", reduced = "null";
  if (found.cell) {
    const auto list = [](const model::UnitCell& own) {
      return fmt::format("[{:.4f}]", fmt::join(entries_of(own), ", "));
    };
    bravais = '"' + found.candidates.back().lattice.symbol + '"';
    cell = list(found.cell->cell);
    reduced = list(bragg::niggli_cell(found.cell->cell, found.cell->space_group));
  }
  return fmt::format(
      "{{\"version\": 1, \"bravais\": {},\n \"cell\": {},\n \"reduced_cell\": {},\n \"crystals\": {}, \"spots\": {}, "
      "\"indexed_share\": {:.4f}, \"verdict\": \"{}\"}}\n",
      bravais, cell, reduced, found.experiments.size(), found.spots, indexed_share(found),
      name_of(found.verdict.grade()));
}

void print(const cli::Run& run, const bragg::Autoindexing& found) {
  if (!found.cell) return;
  run.say("lattice  obliquity  r.m.s. pixels  cell");
  for (const auto& [lattice, cell, rms_distance, fits] : found.candidates) {
    run.say(fmt::format("{:7}  {:8.2f}°  {:13.2f}  {:.2f}{}", lattice.symbol, lattice.obliquity, rms_distance,
                        fmt::join(entries_of(cell), " "), fits ? "" : "  (does not fit)"));
  }
  run.say(fmt::format("{} crystal{} with {:.1f} % of {} spots: --cell {:.2f} --space-group '{}'",
                      found.experiments.size(), found.experiments.size() == 1 ? "" : "s", 100 * indexed_share(found),
                      found.spots, fmt::join(entries_of(found.cell->cell), ","), found.cell->space_group.name()));
}

int run_indexing(cli::Run& run, const Options& options) {
  if (run.arguments().size() != 1 || options.experiment.empty())
    throw InputError("give one table of spots, and its geometry with --experiment");
  run.input(run.arguments()[0]);
  run.input(options.experiment);
  const OutputFile* const output =
      options.output.empty() ? nullptr : &run.output(options.output, FileKind::experiments);
  const OutputFile* const summary = options.summary.empty() ? nullptr : &run.output(options.summary, FileKind::summary);

  const std::vector<model::Experiment> experiments = io::is_geom_file(options.experiment)
                                                         ? std::vector{io::GeomFile(options.experiment).experiment()}
                                                         : io::read_expt(options.experiment);
  if (experiments.size() > 1 && std::ranges::any_of(experiments, &model::Experiment::is_sweep))
    throw InputError(options.experiment + ": it must have one sweep, or only stills");
  const std::vector<bragg::Pattern> patterns =
      io::read_spots(run.arguments()[0], experiments, io::is_geom_file(options.experiment));
  constexpr double seconds_of_search = 0.3, seconds_of_still = 0.015;
  run.expect([&](double) { return seconds_of_search + seconds_of_still * static_cast<double>(patterns.size()); });
  bragg::Autoindexing found;
  run.measure([&] { found = bragg::autoindex(run.engine(), patterns); });

  if (output != nullptr) output->write([&](std::ostream& out) { out << io::format_expt(found.experiments); });
  if (summary != nullptr) summary->write([&](std::ostream& out) { out << summary_of(found); });
  print(run, found);
  return run.conclude(found.verdict);
}

}  // namespace
}  // namespace ewald::indexing

int main(int argc, char** argv) {
  namespace po = ewald::cli::po;
  ewald::indexing::Options options;
  ewald::cli::Program program{"ewald-index", ewald::indexing::usage};
  auto add = program.options.add_options();
  add("experiment", po::value(&options.experiment)->value_name("FILE"),
      "the beam, the detector and the scan, from DIALS");
  add("output,o", po::value(&options.output)->value_name("FILE"), "write an experiment for each crystal");
  add("summary", po::value(&options.summary)->value_name("FILE"), "write the lattice and the cell as JSON");
  return ewald::cli::run_program(program, argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::indexing::run_indexing(run, options); });
}
