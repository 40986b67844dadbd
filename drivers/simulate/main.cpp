#include <fmt/core.h>

#include <filesystem>
#include <iostream>
#include <optional>

#include "drivers/cli/driver.hpp"
#include "drivers/cli/progress.hpp"
#include "drivers/cli/same_work.hpp"
#include "drivers/simulate/explanation.hpp"
#include "runtime/io/cases/result_file.hpp"
#include "runtime/io/cases/shot_picture.hpp"
#include "runtime/workflow/simulation/case_batch.hpp"
#include "runtime/workflow/simulation/frames.hpp"

namespace ewald::simulate {
namespace {

struct Options {
  std::string output, png, frames, explain;
  bool resume = false;
};

bool names_folder(const std::string& path) {
  std::error_code missing;
  return path.ends_with('/') || std::filesystem::is_directory(path, missing);
}

void report_sampling(cli::Run& run, const diffraction::Shot& shot) {
  const diffraction::Sampling sampling = diffraction::sampling_of(shot);
  const std::size_t blocks = sampling.is_by_spot ? 0 : shot.mosaic ? shot.mosaic->blocks.size() : 1;
  run.say(sampling.is_by_spot ? "Sampling: spot by spot, with a continuous mosaic."
                              : fmt::format("Sampling: {0} x {0} subpixels, {1} spindle steps, {2} mosaic blocks.",
                                            sampling.oversample, sampling.steps(), blocks));
  run.add_figure("oversample", sampling.oversample);
  run.add_figure("spindle_steps", sampling.steps());
  run.add_figure("mosaic_blocks", static_cast<double>(blocks));
}

void simulate_one(cli::Run& run, const Options& options) {
  const std::optional<PixelName> pixel =
      options.explain.empty() ? std::nullopt : std::optional(parse_pixel_name(options.explain));
  SideFiles side_files([&]() -> Engine& { return run.engine(); });
  const Case given = read_case(run.arguments()[0], side_files);
  for (const std::filesystem::path& input : given.inputs) run.input(input);
  const OutputFile* const result_file =
      options.output.empty() ? nullptr : &run.output(options.output, FileKind::simulated_shot);
  const OutputFile* const picture_file = options.png.empty() ? nullptr : &run.output(options.png, FileKind::picture);

  if (pixel) print_explanation(std::cout, given, *pixel);
  const bool has_frames = !options.frames.empty();
  const bool needs_result = result_file != nullptr || picture_file != nullptr || (!pixel && !has_frames);
  if (!needs_result && !has_frames) return;
  if (has_frames && result_file != nullptr &&
      std::filesystem::weakly_canonical(options.frames) == result_file->destination())
    throw InputError(options.frames + ": two outputs have this name");
  if (needs_result && given.frames() > 1)
    run.say(fmt::format("-o and --png show the first of the {} frames; --frames writes all.", given.frames()));

  diffraction::Result result;
  run.measure([&] {
    if (has_frames) {
      cli::Progress progress("frames", given.frames(), run.quiet());
      write_frames(run.engine(), given, options.frames, [&](std::size_t done) { progress.update(done); });
    }
    if (!needs_result) return;
    result = {};
    // A new simulator has seen nothing, so each repeat sends the shot's beam, crystal and detector again.
    given.naming_files([&] { result = diffraction::Simulator(run.engine()).submit(given.shot, given.request).get(); });
  });
  if (result_file != nullptr) write_result(*result_file, given, result);
  if (picture_file != nullptr) io::write_png(*picture_file, draw(given.shot, result.image.span()));
  report_sampling(run, given.shot);
}

void simulate_many(cli::Run& run, const OutputFolders& folders) {
  const std::size_t cases = run.arguments().size();
  ShotOutputs outputs(run.arguments(), folders, [&](const std::filesystem::path& input) { run.input(input); });
  std::optional<OutputClaim> claim;  // The first shot's stands for all.
  if (const std::filesystem::path& folder = folders.results.empty() ? folders.pictures : folders.results;
      !folder.empty() && run.ranks().rank() == 0)
    claim.emplace(folder / output_names(run.arguments())[0]);
  CaseBatch batch(run.engine(), run.ranks(), outputs);
  if (folders.resume) {
    run.say(fmt::format("{} of {} shots were already done{}.", batch.kept(), batch.share(),
                        run.ranks().count() > 1 ? " on the first rank" : ""));
  }
  CaseBatch::Tally tally;
  bool is_repeat = false;
  run.measure([&] {
    cli::Progress progress("shots", cases, run.quiet());
    tally = batch.run([&](std::size_t done, const std::string& refusal) {
      if (!refusal.empty() && !is_repeat) std::cerr << fmt::format("ewald-simulate: {}\n", refusal);
      progress.update(done);
    });
    is_repeat = true;
  });
  if (run.ranks().rank() > 0) return;

  run.add_figure("shots", static_cast<double>(cases - tally.refused));
  run.add_figure("likelihood_target", tally.likelihood_target);
  if (tally.refused > 0)
    throw InputError(fmt::format("{} of {} cases were refused, and have no output", tally.refused, cases));
}

int simulate(cli::Run& run, const Options& options) {
  if (run.arguments().empty()) throw InputError("name a case file, as in: ewald-simulate case.toml -o out.h5");
  if (options.resume && options.output.empty() && options.png.empty()) {
    throw InputError("--resume needs the folder of the earlier run, in -o or --png");
  }
  run.expect([&](double enough) { return core_seconds_of_cases(run.arguments(), enough, !options.frames.empty()); });
  cli::require_same_work(run, run.arguments());
  if (run.arguments().size() > 1 || names_folder(options.output) || names_folder(options.png)) {
    if (!options.explain.empty()) throw InputError("--explain takes one case, and outputs that are files");
    if (!options.frames.empty()) throw InputError("--frames takes one case, and outputs that are files");
    simulate_many(run, {options.output, options.png, options.resume});
  } else if (options.resume) {
    throw InputError("--resume is for a run of several cases into a folder");
  } else if (run.ranks().rank() == 0) {
    simulate_one(run, options);
  }
  if (options.output.empty() && options.png.empty() && options.frames.empty() && options.explain.empty()) {
    run.say("No result was written; -o names a file for it.");
  }
  return 0;
}

}  // namespace
}  // namespace ewald::simulate

int main(int argc, char** argv) {
  using namespace ewald;
  simulate::Options options;
  cli::Program program{"ewald-simulate",
                       "Usage: ewald-simulate CASE.toml -o OUT.h5 [options]\n"
                       "       ewald-simulate CASE.toml --frames FRAMES.nxs [options]\n"
                       "       ewald-simulate CASE.toml... -o FOLDER [options]\n\n"
                       "Computes the diffraction of a small crystal, pixel by pixel, with its derivatives and\n"
                       "likelihood. docs/simulate.md describes the case file."};
  program.splits_over_ranks = true;
  auto add = program.options.add_options();
  add("output,o", cli::po::value(&options.output)->value_name("FILE"),
      "the HDF5 result; with several cases, a folder for them");
  add("png", cli::po::value(&options.png)->value_name("FILE"),
      "a picture of the image; with several cases, a folder for them");
  add("frames", cli::po::value(&options.frames)->value_name("FILE"),
      "the detector's frames, with background and noise: NXmx (x.nxs) or CBF (x_####.cbf)");
  add("explain", cli::po::value(&options.explain)->value_name("PANEL,FAST,SLOW"),
      "print each factor of each step of one pixel's sum");
  add("resume", cli::po::bool_switch(&options.resume),
      "with several cases, keep the outputs that are whole and current");
  return cli::run_program(program, argc, argv, [&](cli::Run& run) { return simulate::simulate(run, options); });
}
