#include <fmt/format.h>

#include "drivers/cli/crystal_options.hpp"
#include "drivers/cli/frame_options.hpp"
#include "drivers/cli/frame_progress.hpp"
#include "drivers/cli/same_work.hpp"
#include "drivers/process/live.hpp"
#include "drivers/process/results.hpp"
#include "runtime/io/abandoned_drafts.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/workflow/core_seconds.hpp"

namespace ewald::process {
namespace {

namespace fs = std::filesystem;
namespace po = cli::po;

struct Options : cli::FrameOptions {
  cli::Program program() {
    cli::Program program{"ewald-process", R"(
Usage: ewald-process FRAMES... -o FOLDER
       ewald-process --stream tcp://HOST:PORT -o FOLDER
       ewald-process --follow FRAMES -o FOLDER

Takes a sweep, many wedges or stills to a merged MTZ file. It finds the lattice, the space group and the resolution.
FRAMES are CBF or SMV images (plain, gzip or bzip2), folders of them, or NXmx and Eiger master files.
)"};
    program.splits_over_ranks = true;
    const auto text = [](std::string& target, const char* name) { return po::value(&target)->value_name(name); };
    auto add = program.options.add_options();
    add("output,o", text(folder, "FOLDER"), "for the MTZ files, the report and the rest");
    add("cell", text(cell, "a,b,c,al,be,ga"), "default: from the spots");
    add("space-group", text(space_group, "NAME"), "default: from the intensities");
    add("d-min", text(d_min, "Å"), "resolution limit (default: from CC1/2)");
    add("reference", text(reference, "KNOWN.mtz"), "take its indexing and its free reflections");
    add("small-molecule", po::bool_switch(&is_small_molecule), "allow mirrors, glide planes and inversion");
    add("experiment", text(experiment, "X.expt"), "DIALS geometry, in the place of the headers'");
    add("xds-ascii", text(xds_ascii, "FILE"), "also write the scaled observations of sweeps as XDS_ASCII.HKL");
    add("stream-file", text(stream_file, "FILE"), "also write the peaks and reflections of stills for CrystFEL");
    add_to(program.options);
    add("no-auto-mask", po::bool_switch(&no_auto_mask), "do not look for hot pixels, shadows and ice rings");
    add("stills", po::bool_switch(&stills), "take the frames as stills, whatever their headers say");
    add("resume", po::bool_switch(&resume), "go on from where the same command was interrupted");
    live.add_to(program.options);
    return program;
  }

  workflow::ProcessingSettings settings() const {
    workflow::ProcessingSettings own{.space_group = std::string(trimmed(space_group))};
    if (folded(own.space_group) == "auto") own.space_group.clear();
    if (!cell.empty()) own.cell = cli::parse_cell(cell);
    own.integration.processing.masks = masks();
    own.integration.masks_defects = !no_auto_mask;
    own.merging.is_small_molecule = is_small_molecule;
    if (!d_min.empty() && folded(d_min) != "auto") {
      own.integration.processing.d_min = cli::positive("d-min", d_min);
      own.merging.d_min = own.integration.processing.d_min;
    }
    if (!reference.empty()) workflow::read_reference(reference, own.merging);
    return own;
  }

  std::string folder, cell, space_group, d_min, reference, xds_ascii, stream_file;
  bool is_small_molecule = false, no_auto_mask = false, resume = false;
  LiveOptions live;
};

io::Journal open_journal(cli::Run& run, const Options& options, const std::vector<fs::path>& inputs) {
  const bool has_journal = run.repeat() == 1 && run.ranks().rank() == 0;
  if (options.resume && has_journal) remove_abandoned_drafts(options.folder, fs::file_time_type::clock::now());
  const std::string choices =
      fmt::format("process|{}|{}|{}|{}", options.cell, options.space_group, options.d_min, options.no_auto_mask);
  try {
    return {run.engine(), has_journal ? fs::path(options.folder) / "integrated.resume" : fs::path(),
            options.fingerprint_with(choices, inputs), options.resume,
            [&run](const std::string& line) { run.say(line); }};
  } catch (const io::Journal::OfAnotherRun& error) {
    throw InputError(fmt::format("{}; to start again, leave out --resume", error.what()));
  }
}

/// The files of an earlier run stay as they are, all together.
[[noreturn]] void give_up(const model::Verdict& verdict) {
  throw std::runtime_error(fmt::format("failed: {}. No file was written", cause_of_failure(verdict)));
}

int run_processing(cli::Run& run, const Options& options) {
  if (options.folder.empty()) throw InputError("name a folder for the results with -o");
  if (options.resume && run.repeat() > 1) throw InputError("give only one of --resume and --repeat");
  const workflow::ProcessingSettings settings = options.settings();
  const ExchangeFiles exchange{options.stream_file, options.xds_ascii};
  if (options.live.is_live()) {
    if (options.resume) throw InputError("--resume is for finished files");
    return run_live(run, options.live, options.folder, exchange, settings, options.input());
  }
  const auto frames = std::make_shared<io::FrameList>(run.arguments(), options.input());
  std::vector<fs::path> inputs = frames->files();
  if (!options.experiment.empty()) inputs.emplace_back(options.experiment);
  for (const fs::path& file : inputs) run.input(file);
  if (!options.reference.empty()) run.input(options.reference);
  std::optional<ResultFiles> outputs;
  if (run.ranks().rank() == 0) {
    make_folder(options.folder);
    outputs.emplace(std::bind_front(&cli::Run::output, &run), options.folder, exchange);
  }
  run.expect([&](double) { return workflow::core_seconds_to_integrate(frames->size(), frames->pixels()); });
  cli::require_same_work(run, {inputs.begin(), inputs.end()});
  frames->inspect(run.engine());
  if (const std::string misfit = exchange.misfit(!frames->sweeps().empty()); !misfit.empty()) throw InputError(misfit);
  for (const std::string& note : frames->notes()) run.say(note);
  io::Journal journal = open_journal(run, options, inputs);

  cli::FrameProgress progress(run.quiet());
  const workflow::Context context{run.engine(),
                                  run.ranks(),
                                  {.progress = [&](const workflow::Progress& made) { progress.show(made); },
                                   .unreadable =
                                       [](const std::string& frame, const std::string& cause) {
                                         fmt::print(stderr, "ewald-process: {}: damaged: {}\n", frame, cause);
                                       },
                                   .note =
                                       [&](const std::string& line) {
                                         progress.clear();
                                         run.say(line);
                                       }}};
  const std::vector<workflow::FrameSeries> series = workflow::series_of(run.engine(), frames);
  workflow::LatticeFinding lattice;
  workflow::Processed processed;
  run.measure([&] {
    lattice = workflow::choose_lattice(context, series, settings);
    progress.clear();
    if (!lattice.cell) {
      journal.abandon();
      if (outputs) give_up(lattice.verdict);
      return;
    }
    const auto write_merged = [&](const workflow::Processed& own) {
      if (!own.merged.sets.empty()) write_at_once(outputs->writers(run.engine(), lattice, own));
    };
    processed =
        workflow::process(context, series, settings, lattice,
                          outputs ? outputs->integrated : workflow::IntegrationOutputs{}, &journal, write_merged);
  });
  if (!outputs) return 0;
  if (processed.merged.sets.empty()) {
    journal.abandon();
    give_up(processed.merged.verdict);
  }
  run.remove_after_outputs(journal.finish());
  const std::size_t damaged = processed.integrated.counts.unreadable;
  run.add_figure("frames", static_cast<double>(processed.integrated.counts.frames));
  run.add_figure("damaged", static_cast<double>(damaged));
  if (!run.quiet()) print_results(processed);
  return std::max(run.conclude(processed.merged.verdict), damaged > 0 ? 1 : 0);
}

}  // namespace
}  // namespace ewald::process

int main(int argc, char** argv) {
  ewald::process::Options options;
  return ewald::cli::run_program(options.program(), argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::process::run_processing(run, options); });
}
