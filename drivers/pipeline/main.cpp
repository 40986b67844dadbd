#include <fmt/core.h>

#include <optional>

#include "drivers/cli/driver.hpp"
#include "drivers/cli/frame_progress.hpp"
#include "drivers/pipeline/report_file.hpp"
#include "drivers/pipeline/sending.hpp"
#include "drivers/pipeline/summary.hpp"
#include "runtime/io/atoms/model_file.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/reflections/factor_files.hpp"
#include "runtime/io/reflections/merged_output.hpp"
#include "runtime/workflow/core_seconds.hpp"

namespace ewald::pipeline {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t events_in_report = 2000;

struct Options {
  std::string output, model;
  std::optional<int> frames;
  bool write_frames = false;
  SendingOptions sending;
};

struct Outputs {
  Outputs(cli::Run& run, const Options& options) : folder(options.output) {
    std::error_code failure;
    fs::create_directories(folder, failure);
    if (failure) throw InputError(fmt::format("{}: cannot be written: {}", options.output, failure.message()));
    true_factors = &run.output(folder / "truth.mtz", FileKind::calculated_mtz);
    true_experiments = &run.output(folder / "truth.expt", FileKind::experiments);
    summary = &run.output(folder / "summary.json", FileKind::summary);
    report = &run.output(folder / "report.html", FileKind::report);
    picture = &run.output(folder / "frame.png", FileKind::picture);
    if (options.write_frames) frames = &run.output(folder / "frames.nxs", FileKind::simulated_frames);
  }

  void write(cli::Run& run, const ExperimentFile& given, const workflow::SimulatedExperiment& outcome) const {
    const Truth& truth = outcome.truth;
    true_factors->write(
        [&](std::ostream& out) { density::write_mtz(out, truth.structure, truth.settings, truth.factors); });
    true_experiments->write([&](std::ostream& out) {
      out << io::format_expt(outcome.true_experiments(frames != nullptr ? "frames.nxs" : ""));
    });
    summary->write([&](std::ostream& out) { out << format_summary(outcome); });
    const FramePicture frame = picture_of(run.engine(), outcome);
    picture->write([&](std::ostream& out) { out << frame.png; });
    report->write([&](std::ostream& out) { write_report(out, run, given, outcome, frame); });
    if (frames == nullptr) set_aside(run, "frames.nxs", FileKind::simulated_frames);
    if (outcome.shells.empty()) return set_aside(run, "merged.mtz", FileKind::merged_mtz);
    const double wavelength = diffraction::angstrom_electronvolts / given.experiment.beam.energy_ev;
    run.output(folder / "merged.mtz", FileKind::merged_mtz).write([&](std::ostream& out) {
      out << io::format_mtz(outcome.merged.reflections, outcome.settings, wavelength);
    });
  }

  /// An earlier run's file that this one does not replace must not pass for its own.
  void set_aside(const cli::Run& run, const char* name, FileKind kind) const {
    const fs::path file = folder / name, renamed = file.string() + ".old";
    if (kind_of(file) != kind) return;
    fs::rename(file, renamed);
    run.say(fmt::format("{} was of an earlier run, and is now {}", file.string(), renamed.string()));
  }

  fs::path folder;
  const OutputFile *true_factors, *true_experiments, *summary, *report, *picture, *frames = nullptr;
};

int run_pipeline(cli::Run& run, const Options& options) {
  if (run.arguments().size() != 1) throw InputError("name one file, as in: ewald-pipeline experiment.toml -o FOLDER");
  std::optional<io::stream::Player> player = options.sending.listen(run);
  if (player && kind_of(run.arguments()[0]) > FileKind::empty) {  // Frames, and no experiment.
    if (!options.output.empty() || !options.model.empty() || options.frames || options.write_frames)
      throw InputError("a file of frames is only sent, so leave out -o, --model, --frames and --write-frames");
    run.expect([](double) { return 0.0; });
    send(run, *player, run.arguments()[0]);
    return 0;
  }
  ExperimentFile given = read_experiment(run.arguments()[0], options.model);
  given.experiment.frames = options.frames.value_or(given.experiment.frames);
  given.experiment.validate();
  if (options.write_frames && options.output.empty()) throw InputError("--write-frames needs a folder in -o");
  const density::Structure structure = density::read_model(given.model);
  run.input(run.arguments()[0]);
  run.input(given.model);
  run.expect([&](double) { return workflow::core_seconds(given.experiment); });
  std::optional<Outputs> outputs;
  if (!options.output.empty() && run.ranks().rank() == 0) {
    outputs.emplace(run, options);
    run.keep_schedule(events_in_report);
  }

  const OutputFile* frames = outputs ? outputs->frames : nullptr;
  std::optional<OutputFile> unkept;
  if (player && frames == nullptr) {
    const fs::path folder = outputs ? outputs->folder : fs::temp_directory_path();
    frames = &unkept.emplace(folder / "frames to send", FileKind::state);
  }

  std::optional<workflow::SimulatedExperiment> outcome;
  try {
    run.measure([&] {
      cli::FrameProgress progress(run.quiet());
      const workflow::Context context{
          run.engine(), run.ranks(), {[&](const workflow::Progress& made) { progress.show(made); }}};
      outcome.emplace(context, structure, given.experiment, options.write_frames || player, frames);
    });
  } catch (const InputError& error) {
    throw InputError(fmt::format("{} with {}: {}", run.arguments()[0], given.model.string(), error.what()));
  }
  if (run.ranks().rank() > 0 || !outcome) return 0;

  if (outputs) outputs->write(run, given, *outcome);
  for (const Figure& figure : figures_of(*outcome)) {
    if (std::isfinite(figure.value)) run.add_figure(figure.key, figure.value);
    run.say(fmt::format("{:>10}  {}", figure.text(), figure.label));
  }
  if (player) send(run, *player, frames->draft());
  if (!outputs) run.say("No result was written; -o names a folder for it.");
  return run.conclude(outcome->verdict);
}

}  // namespace
}  // namespace ewald::pipeline

int main(int argc, char** argv) {
  using namespace ewald;
  pipeline::Options options;
  cli::Program program{
      "ewald-pipeline",
      "Usage: ewald-pipeline EXPERIMENT.toml -o FOLDER [options]\n"
      "       ewald-pipeline EXPERIMENT.toml|FRAMES.nxs --send ADDRESS [--rate HZ]\n\n"
      "Simulates a serial experiment or a rotation sweep from a model's atoms, processes its frames, and\n"
      "compares the merged data with the truth. docs/pipeline.md describes the file."};
  program.splits_over_ranks = true;
  auto add = program.options.add_options();
  add("output,o", cli::po::value(&options.output)->value_name("FOLDER"),
      "for merged.mtz, truth.mtz, truth.expt, summary.json, frame.png and report.html");
  add("model", cli::po::value(&options.model)->value_name("FILE"), "a PDB or mmCIF model, in the place of the file's");
  add("frames", cli::po::value<int>()->value_name("N")->notifier([&](int n) { options.frames = n; }),
      "frames, in the place of the file's number");
  add("write-frames", cli::po::bool_switch(&options.write_frames), "also write frames.nxs: NXmx with bitshuffle-LZ4");
  options.sending.add_to(program.options);
  return cli::run_program(program, argc, argv, [&](cli::Run& run) { return pipeline::run_pipeline(run, options); });
}
