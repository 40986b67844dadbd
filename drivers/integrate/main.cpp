#include <fmt/core.h>

#include <algorithm>

#include "drivers/cli/frame_progress.hpp"
#include "drivers/cli/same_work.hpp"
#include "drivers/integrate/options.hpp"
#include "drivers/integrate/summary.hpp"
#include "drivers/report/html_output.hpp"
#include "runtime/io/abandoned_drafts.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/reflections/sweep_output.hpp"
#include "runtime/workflow/core_seconds.hpp"

namespace ewald::integrate {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> regular_outputs(const Options& options) {
  std::vector<fs::path> files;
  for (const std::string& output : {options.observations, options.csv, options.refl, options.expt, options.spots,
                                    options.partials, options.html, options.stream_file}) {
    std::error_code ignored;
    const bool is_stream = output.starts_with("/dev/std") || output.starts_with("/dev/fd/") ||
                           output.starts_with("/proc/") || fs::is_other(output, ignored);
    if (!output.empty() && !is_stream) files.emplace_back(output);
  }
  return files;
}

/// Beside the first of the outputs. This also clears away the drafts of a run that was killed.
fs::path prepare_journal(cli::Run& run, const Options& options) {
  const std::vector<fs::path> outputs = regular_outputs(options);
  const bool has_journal = !outputs.empty() && run.repeat() == 1;
  if (options.resume && !has_journal) throw InputError("--resume needs an output file, and no --repeat");
  if (!has_journal || run.ranks().rank() > 0) return {};
  for (const fs::path& output : outputs) {
    std::error_code ignored;
    if (options.resume)
      remove_abandoned_drafts(fs::weakly_canonical(fs::absolute(output), ignored).parent_path(),
                              fs::file_time_type::clock::now());
  }
  return outputs[0].string() + ".resume";
}

io::Journal open_journal(cli::Run& run, const Options& options, const std::vector<fs::path>& inputs) {
  const fs::path name = prepare_journal(run, options);
  const auto say = [&run](const std::string& line) { run.say(line); };
  try {
    try {
      return {run.engine(), name, options.fingerprint(inputs), options.resume, say};
    } catch (const io::Journal::OfAnotherRun&) {
      return {run.engine(), name, options.fingerprint(inputs, true), options.resume, say};
    }
  } catch (const io::Journal::OfAnotherRun& error) {
    throw InputError(fmt::format("{}; to start again, leave out --resume", error.what()));
  }
}

/// Takes what the page of --html shows from the frames as they pass.
class HtmlReport {
 public:
  explicit HtmlReport(const OutputFile* file) : file_(file) {}

  void add(const workflow::Progress& progress, const workflow::FrameSeries& series) {
    if (file_ == nullptr) return;
    if (progress.pass == workflow::Pass::stills) {
      if (progress.index == 0) of_stills_ = io::open_html(*file_, verdict_);
      of_stills_->add(series.name(progress.index), progress.result);
    } else if (progress.pass == workflow::Pass::sweep_spots && progress.series == 0 &&
               progress.result.spots.size() > busiest_.result.spots.size()) {
      busiest_ = {static_cast<int>(series.name(progress.index).number), progress.result};
    }
  }

  void write(const workflow::IntegrationResult& result) {
    verdict_ = result.verdict;
    if (of_stills_) {
      of_stills_->close();
    } else if (file_ != nullptr) {
      file_->write([&](std::ostream& out) { io::write_sweep_report(out, result.sweeps, busiest_, verdict_); });
    }
  }

 private:
  const OutputFile* file_;
  model::Verdict verdict_;
  std::unique_ptr<io::FrameOutput> of_stills_;
  io::SweepFrame busiest_;  // Of the first sweep.
};

int integrate_frames(cli::Run& run, const Options& options, const std::shared_ptr<const io::FrameList>& frames,
                     io::Journal& journal) {
  const workflow::IntegrationSettings settings = options.job(!frames->sweeps().empty());
  if (!options.stream_file.empty() && !frames->sweeps().empty())
    throw InputError("--stream-file is for stills, and these frames are a rotation sweep; see ewald-merge --xds-ascii");
  const auto declare = [&](const std::string& path, FileKind kind) {
    return path.empty() || run.ranks().rank() > 0 ? nullptr : &run.output(path, kind);
  };
  const workflow::IntegrationOutputs outputs{
      .observations = declare(options.observations, FileKind::observations),
      .csv = declare(options.csv, FileKind::reflections_csv),
      .spots = declare(options.spots, FileKind::spots_csv),
      .expt = declare(options.expt, FileKind::experiments),
      .refl = declare(options.refl, FileKind::refl),
      .partials = declare(options.partials, FileKind::reflections_csv),
      .crystfel_stream = declare(options.stream_file, FileKind::crystfel_stream)};
  HtmlReport html(declare(options.html, FileKind::report));
  for (const std::string& note : frames->notes()) run.say(note);
  if (options.experiment.empty() && options.cell.empty())
    run.say("Finding spots only: integration needs --cell or --experiment");

  const std::vector<workflow::FrameSeries> series = workflow::series_of(run.engine(), frames);
  cli::FrameProgress progress(run.quiet());
  const workflow::Callbacks callbacks{.progress =
                                          [&](const workflow::Progress& made) {
                                            progress.show(made);
                                            html.add(made, series[made.series]);
                                          },
                                      .unreadable =
                                          [](const std::string& frame, const std::string& cause) {
                                            fmt::print(stderr, "ewald-integrate: {}: damaged: {}\n", frame, cause);
                                          },
                                      .note =
                                          [&](const std::string& line) {
                                            progress.clear();
                                            run.say(line);
                                          }};
  const workflow::Integration job({run.engine(), run.ranks(), callbacks}, series, settings);
  if (const std::optional<double> distance = job.refined_distance()) run.add_figure("detector_distance", *distance);
  workflow::IntegrationResult result;
  try {
    run.measure([&] {
      result = {};  // A repeat reuses its memory.
      result = job.run(outputs, &journal);
    });
  } catch (const workflow::UnindexedSweeps& error) {
    throw InputError(fmt::format("{} (--axis)", error.what()));
  }
  if (run.ranks().rank() > 0) return 0;
  const bool wants_reflections = outputs.observations != nullptr || outputs.csv != nullptr || outputs.refl != nullptr ||
                                 outputs.crystfel_stream != nullptr;
  if (wants_reflections && options.cell.empty() && !options.experiment.empty() && result.sweeps.empty() &&
      result.counts.indexed == 0) {
    const std::string finding = options.experiment + " has no crystal for any of these frames; --cell would index them";
    if (outputs.spots != nullptr || outputs.crystfel_stream != nullptr) {  // Spots are a result.
      result.verdict.doubt(finding);
    } else {
      result.verdict.fail(finding);
    }
  }
  const int status = summarize(run, result);
  workflow::Integration::write_sweeps(outputs, result);
  html.write(result);
  return status;
}

int run_prediction(cli::Run& run, const Options& options) {
  if (options.experiment.empty() || options.csv.empty() ||
      !(options.observations + options.spots + options.partials + options.expt + options.refl + options.html +
        options.stream_file)
           .empty())
    throw InputError("--predict-only needs --experiment and --csv, and has no other output");
  if (run.ranks().rank() > 0) return 0;
  run.input(options.experiment);
  const OutputFile& csv = run.output(options.csv, FileKind::reflections_csv);
  const workflow::IntegrationSettings settings = options.job(true);
  const std::vector<model::Experiment> sweeps = io::read_expt(options.experiment);
  for (const model::Experiment& listed : sweeps) {
    if (!listed.is_sweep() || !listed.crystal || settings.mosaicity.value_or(listed.profile.mosaicity) == 0)
      throw InputError(options.experiment +
                       ": --predict-only needs sweeps, each with a crystal and a profile's sigma_m or --mosaicity");
  }
  run.expect([&](double) { return workflow::core_seconds_to_predict(sweeps, settings.processing.d_min); });
  std::vector<bragg::SweepResult> results;
  try {
    run.measure([&] { results = workflow::predict_sweeps(run.engine(), sweeps, settings); });
  } catch (const InputError& error) {
    throw InputError(options.experiment + ": " + error.what());
  }
  csv.write([&](std::ostream& out) { io::write_passages(out, results); });
  return run.conclude({});
}

int run_integration(cli::Run& run, const Options& options) {
  options.job(true);  // This refuses bad options before any file is read.
  if (options.predict_only) return run_prediction(run, options);
  const auto frames = std::make_shared<io::FrameList>(run.arguments(), options.input());
  std::vector<fs::path> inputs = frames->files();
  if (!options.experiment.empty()) inputs.emplace_back(options.experiment);
  for (const fs::path& file : inputs) run.input(file);
  std::vector<std::string> names(inputs.begin(), inputs.end());
  names.push_back(std::to_string(frames->size()));
  run.expect([&](double) { return workflow::core_seconds_to_integrate(frames->size(), frames->pixels()); });
  cli::require_same_work(run, names);
  frames->inspect(run.engine());
  io::Journal journal = open_journal(run, options, inputs);
  const int status = integrate_frames(run, options, frames, journal);
  run.remove_after_outputs(journal.finish());
  return status;
}

}  // namespace
}  // namespace ewald::integrate

int main(int argc, char** argv) {
  ewald::integrate::Options options;
  ewald::cli::Program program = options.program();
  program.splits_over_ranks = true;
  return ewald::cli::run_program(program, argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::integrate::run_integration(run, options); });
}
