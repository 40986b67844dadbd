#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

#include "drivers/cli/progress.hpp"
#include "drivers/cli/same_work.hpp"
#include "drivers/refine/options.hpp"
#include "drivers/refine/report_file.hpp"
#include "runtime/io/refine/checkpoint_file.hpp"

namespace ewald::refine {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::size_t max_complaints = 20;

void complain(const std::string& line) { fmt::print(stderr, "ewald-refine: {}\n", line); }

/// The checkpoint beside the main output.
class Checkpoints {
 public:
  Checkpoints(cli::Run& run, const Options& options, bool is_stream, std::uint64_t fingerprint)
      : fingerprint_(fingerprint), seconds_(options.checkpoint_seconds()) {
    if (!options.output.empty() && !is_stream && run.repeat() == 1) file_ = options.output + ".resume";
    if (options.resume && file_.empty()) throw InputError("--resume needs an output file, and no --repeat");
    if (!file_.empty()) choose_file(options.resume);
    if (options.resume) {
      run.say(fmt::format("Resuming after {} shots and {} evaluations of all together", resumed_.fits.size(),
                          resumed_.search.evaluations));
    }
  }

  const fs::path& file() const { return file_; }
  const Checkpoint& resumed() const { return resumed_; }

  void offer(const Checkpoint& checkpoint) {
    if (file_.empty() || std::chrono::duration<double>(Clock::now() - last_).count() < seconds_) return;
    try {
      write_checkpoint(file_, checkpoint, fingerprint_);
    } catch (const std::exception& error) {
      complain(fmt::format("going on without checkpoints: {}", error.what()));
      seconds_ = HUGE_VAL;
    }
    last_ = Clock::now();
  }

 private:
  /// A new run leaves the checkpoints of interrupted ones whole. One that resumes takes the furthest of its command.
  void choose_file(bool resumes) {
    constexpr int max_kept = 100;
    const std::string first = file_;
    const auto progress = [](const Checkpoint& own) { return std::pair(own.fits.size(), own.search.evaluations); };
    std::string refusal;
    bool is_found = false;
    for (int i = 0; i < max_kept; ++i) {
      const fs::path name = i == 0 ? first : fmt::format("{}.{}", first, i);
      std::error_code ignored;
      const bool exists = fs::exists(name, ignored);
      if (!resumes) file_ = name;
      if (!resumes && !exists) return;
      if (!resumes || !exists) continue;
      try {
        Checkpoint own = read_checkpoint(name, fingerprint_);
        if (std::exchange(is_found, true) && progress(own) <= progress(resumed_)) continue;
        resumed_ = std::move(own);
        file_ = name;
      } catch (const InputError& error) {
        if (refusal.empty()) refusal = error.what();
      }
    }
    if (!is_found && !refusal.empty()) throw InputError(refusal);
  }

  fs::path file_;
  std::uint64_t fingerprint_;
  double seconds_;
  Checkpoint resumed_;
  Clock::time_point last_ = Clock::now();
};

struct Output {
  const OutputFile* file;
  std::function<void(std::ostream&, const Results&)> write;
};

std::vector<Output> declare_outputs(cli::Run& run, const Options& options, Command command) {
  std::vector<Output> outputs;
  if (run.ranks().rank() > 0) return outputs;
  const auto declare = [&](const std::string& path, FileKind kind, std::string (*format)(const Results&)) {
    if (!path.empty())
      outputs.push_back(
          {&run.output(path, kind), [format](std::ostream& out, const Results& all) { out << format(all); }});
  };
  if (command == Command::amplitudes) {
    declare(options.output, FileKind::merged_mtz, format_intensities_mtz);
  } else {
    declare(options.output, FileKind::experiments, format_experiments);
  }
  declare(options.expt, FileKind::experiments, format_experiments);
  declare(options.csv, FileKind::shots_csv, format_shots_csv);
  declare(options.reflections, FileKind::merged_csv, format_intensities_csv);
  if (!options.html.empty()) {
    outputs.push_back({&run.output(options.html, FileKind::report),
                       [&run](std::ostream& out, const Results& all) { write_report(out, run.arguments()[0], all); }});
  }
  return outputs;
}

void refine(cli::Run& run, Command command, Problem problem, const std::vector<std::vector<int>>& groups,
            Results& results) {
  std::optional<cli::Progress> progress;
  std::string_view things;
  problem.on_step = [&](const Step& step) {
    if (!progress || things != step.things)
      progress.emplace(std::string(things = step.things), step.total, run.quiet());
    progress->update(step.done, std::isnan(step.target) ? "" : fmt::format("target {:.1f}", step.target));
  };
  results.refine(run.engine(), command, problem, groups, run.ranks());
}

/// Names the shots that did not converge. Throws InputError if none has a result.
void name_failures(const Results& results, const Options& options) {
  const std::vector<ShotFit>& fits = results.outcome.fits;
  const Verdict joint = results.outcome.verdict.value_or(Verdict::converged);
  std::size_t failures = 0;
  for (std::size_t shot = 0; shot < fits.size(); ++shot) {
    const Verdict verdict = fits[shot].verdict;
    if (verdict == joint || verdict == Verdict::damaged || ++failures > max_complaints) continue;
    const std::string what =
        verdict == Verdict::poor_fit ? fmt::format("poor fit, χ² {:.3g}", fits[shot].chi2) : "not converged";
    complain(fmt::format("{}: {}: {}", results.shots.describe(shot), what, explanation_of(verdict)));
  }
  if (failures > max_complaints)
    complain(fmt::format("{} more shots did not converge or fit; --csv lists all", failures - max_complaints));
  if (std::ranges::none_of(fits, &ShotFit::has_model)) {
    throw InputError(fmt::format("none of the {} shots of {} could be refined against {}", fits.size(),
                                 options.experiment, options.reference));
  }
}

int run_refinement(cli::Run& run, const Options& options) {
  const Command command = options.command(run.arguments());
  Settings settings = options.settings(command);
  if (!options.spectrum.empty()) settings.spectrum = read_spectrum(options.spectrum);
  settings.validate();
  ShotList shots({run.arguments().begin() + 1, run.arguments().end()}, options.input());
  const Reference reference = read_reference(options.reference_file(), command, shots);
  if (settings.cell) reference.options().space_group.require_compatible(*settings.cell);
  std::vector<std::vector<int>> groups;
  if (command == Command::geometry) groups = options.panel_groups(std::ssize(shots.common_detector().panels));

  std::vector<fs::path> inputs = shots.frames().files();
  for (const std::string& file : {options.experiment, options.reference, options.spectrum}) {
    if (!file.empty()) inputs.emplace_back(file);
  }
  for (const fs::path& file : inputs) run.input(file);
  const std::vector<Output> outputs = declare_outputs(run, options, command);
  const bool is_stream = !outputs.empty() && outputs[0].file->destination().empty();
  Checkpoints checkpoints(run, options, is_stream, options.fingerprint(command, inputs));
  // The shots of one run have one model, and a checkpoint may be of a release that had only the sampled one.
  if (std::ranges::any_of(checkpoints.resumed().fits, [](const ShotFit& fit) { return fit.oversample > 0; }))
    settings.mosaic_blocks = settings.block_count();
  std::vector<std::string> names(inputs.begin(), inputs.end());
  names.push_back(fmt::format("{} shots, {} resumed", shots.size(), checkpoints.resumed().fits.size()));
  cli::require_same_work(run, names);
  Engine& engine = run.engine();
  shots.frames().inspect(engine);
  for (const std::string& note : shots.frames().notes()) run.say(note);
  if (!options.no_auto_mask) {
    for (const auto& finding : shots.mask_defects({engine, run.ranks()}, settings.masks).findings)
      run.say(finding.reason);
  }

  const Problem problem{
      .reference = reference,
      .settings = settings,
      .shots = shots.size(),
      .read = [&](std::size_t shot) { return shots.read(engine, shot); },
      .resumed = checkpoints.resumed(),
      .on_damage = [&](std::size_t shot,
                       const std::string& cause) { complain(shots.describe(shot) + ": damaged: " + cause); },
      .on_checkpoint = [&](const Checkpoint& checkpoint) { checkpoints.offer(checkpoint); }};
  Results results{shots, reference, settings};
  run.measure([&] { refine(run, command, problem, groups, results); });
  if (run.ranks().rank() > 0) return 0;

  name_failures(results, options);
  if (command == Command::amplitudes && results.intensities.empty())
    throw InputError(options.experiment + ": its shots determine no intensity");
  for (const Output& output : outputs) output.file->write([&](std::ostream& out) { output.write(out, results); });
  for (const Figure& figure : figures_of(results)) {
    run.add_figure(figure.key, figure.value);
    run.say(fmt::format("{:>12}  {}", format_figure(figure.value), figure.label));
  }
  if (!results.moves.empty()) run.say(report::plain_table(table_of_moves(results)));
  if (!results.shells.empty()) run.say(report::plain_table(table_of_errors(results)));
  if (options.output.empty()) run.say("The result was not written; -o names a file for it.");
  run.remove_after_outputs(checkpoints.file());
  return run.conclude(results.verdict());
}

}  // namespace
}  // namespace ewald::refine

int main(int argc, char** argv) {
  ewald::refine::Options options;
  return ewald::cli::run_program(options.program(), argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::refine::run_refinement(run, options); });
}
