#include "runtime/workflow/simulated_experiment.hpp"

#include <optional>

#include "runtime/engine/over_ranks.hpp"
#include "runtime/io/images/nxmx/nxmx_output.hpp"
#include "runtime/io/journal/frame_record.hpp"
#include "runtime/workflow/integration.hpp"
#include "runtime/workflow/merging/verdict.hpp"
#include "runtime/workflow/rank_stream.hpp"

namespace ewald::workflow {
namespace {

using pipeline::Beamline;
using pipeline::ProcessedFrame;

constexpr int shell_count = 10;

using ProcessedSink = std::function<void(std::size_t frame, const ProcessedFrame& processed)>;

/// One pass over the frames. Each rank makes its share, and the first gets all of them in order.
void expose_over_ranks(const Context& context, const Beamline& beamline, const bragg::Integrator& integrator,
                       const bragg::Integrator::Reader& describe, bool keeps_pixels, const ProcessedSink& sink) {
  Ranks& ranks = context.ranks;
  const auto frames = static_cast<std::size_t>(beamline.experiment().frames);
  std::vector<std::size_t> share(ranks.share_of(frames));
  for (std::size_t place = 0; place < share.size(); ++place) share[place] = ranks.thing_at(place);
  const auto make_share = [&](const auto& take) {
    stream_frames(context.engine, beamline, integrator, describe, share, keeps_pixels, take);
  };
  const auto to_bytes = [](const ProcessedFrame& frame) {
    MessageWriter message;
    message(io::pack(frame.result), frame.chunk);
    return std::move(message.bytes);
  };
  const auto from_bytes = [&](std::span<const std::byte> bytes) {
    std::vector<std::byte> result;
    std::vector<std::uint8_t> chunk;
    MessageReader message(bytes);
    message(result, chunk);
    return ProcessedFrame{io::unpack(context.engine, result), std::move(chunk)};
  };
  gather_in_order(ranks, frames, make_share, to_bytes, from_bytes, sink);
}

/// What a beamline would record, and nothing of the truth.
io::NxmxOutput::Header header_for_file(const Beamline& beamline) {
  const pipeline::Experiment& recipe = beamline.experiment();
  std::vector<double> wavelengths(recipe.is_sweep() ? 0 : recipe.frames);
  for (std::size_t i = 0; i < wavelengths.size(); ++i) wavelengths[i] = beamline.reported_beam(i).wavelength;
  return {"ewald-pipeline", beamline.reported_beam(0), *beamline.reported_detector(),
          beamline.sweep(), std::move(wavelengths),    beamline.mask()};
}

/// The frames as a file would give them.
FrameSeries series_of(Engine& engine, const Beamline& beamline, const std::vector<std::vector<std::uint8_t>>& chunks) {
  const auto read = [&](std::size_t index) {
    const model::Panel& panel = beamline.detector()->panels[0];
    bragg::Frame frame{.beam = beamline.reported_beam(index), .detector = beamline.reported_detector()};
    const auto size = static_cast<std::uint32_t>(chunks[index].size());
    frame.image = {engine.array<std::uint8_t>(size),
                   {.encoding = bragg::Encoding::bitshuffle_lz4, .size = size},
                   panel.width,
                   panel.height};
    std::ranges::copy(chunks[index], frame.image.bytes.begin());
    return frame;
  };
  FrameSeries series{{read, chunks.size()}};
  if (beamline.experiment().is_sweep()) series.known.sweep = beamline.sweep();
  return series;
}

}  // namespace

SimulatedExperiment::SimulatedExperiment(const Context& context, const density::Structure& structure,
                                         const pipeline::Experiment& recipe, bool keeps_pixels,
                                         const OutputFile* frame_file)
    : truth(truth_of(context.engine, structure, recipe)),
      beamline(context.engine, recipe, truth),
      settings(merge_settings(truth)),
      harvest{{structure.cell, structure.space_group, recipe.d_min}} {
  std::optional<io::NxmxOutput> file;
  if (frame_file != nullptr) file.emplace(*frame_file, header_for_file(beamline));
  const ChunkSink write = [&](std::size_t frame, std::span<const std::uint8_t> chunk) {
    if (file) file->add(frame, chunk);
  };
  if (recipe.has_defects()) {
    record_and_process(context, write);
  } else {
    process_as_made(context, keeps_pixels, write);
  }
  if (file) file->close();
  if (context.ranks.rank() > 0) return;

  std::vector<double> edges;
  try {
    const bragg::Observations table = harvest.observations.table(context.engine);
    merged = bragg::merge(context.engine, table, settings);
    const MergeJudgement judgement = judge_merge(table, settings, merged);
    verdict.add(judgement.verdict);
    if (judgement.false_symmetry) verdict.fail(*judgement.false_symmetry);
    edges = bragg::equal_volume_edges(merged.reflections, shell_count);
    shells = bragg::merging_statistics(merged.reflections, settings, edges);
  } catch (const InputError& error) {  // That an experiment cannot work is an answer too.
    why_unmerged = error.what();
    verdict.fail(std::to_string(harvest.indexed) + " of " + std::to_string(harvest.frames) +
                 " frames were indexed, and there is no merged.mtz: " + why_unmerged);
  }
  comparison = compare(truth, beamline, harvest, merged, edges);
}

void SimulatedExperiment::process_as_made(const Context& context, bool keeps_pixels, const ChunkSink& write) {
  const pipeline::Experiment& recipe = beamline.experiment();
  FrameCounts counts;
  // The noise depends only on the seed and the frame, so a sweep's second pass makes the frames again.
  const auto pass = [&](Pass kind, const bragg::Integrator& integrator, const bragg::Integrator::Reader& describe,
                        const bragg::FrameSink& take) {
    const bool is_first = kind != Pass::sweep_integration;
    expose_over_ranks(context, beamline, integrator, describe, keeps_pixels && is_first,
                      [&](std::size_t frame, const ProcessedFrame& processed) {
                        if (is_first) {
                          harvest.add(processed.result);
                          counts.add(processed.result);
                          write(frame, processed.chunk);
                        }
                        if (take) take(frame, processed.result);
                        if (context.callbacks.progress)
                          context.callbacks.progress({kind, 0, frame, recipe.frames, processed.result, counts});
                      });
  };
  if (recipe.is_sweep()) {
    bragg::SweepSettings processing{harvest.known.integration()};
    processing.normalizes_flux = recipe.beam.flux_spread > 0;
    model::Experiment known = beamline.true_experiment(0);
    known.crystal.reset();
    sweep = integrate_sweep_over_ranks(
        context.engine, context.ranks, processing, known, [](std::size_t /*frame*/) { return bragg::Frame{}; },
        [&](bragg::SweepStage stage, const auto&... rest) { pass(pass_of(stage), rest...); });
    harvest.add(sweep);
  } else {
    pass(Pass::stills, bragg::Integrator(context.engine, harvest.known.integration()),
         [&](std::size_t frame) { return header_of(beamline, frame); }, {});
  }
  if (!recipe.is_sweep()) judge_indexing_rate(counts, verdict);
}

void SimulatedExperiment::record_and_process(const Context& context, const ChunkSink& write) {
  const pipeline::Experiment& recipe = beamline.experiment();
  std::vector<std::vector<std::uint8_t>> chunks;
  const auto describe = [&](std::size_t frame) { return header_of(beamline, frame); };
  expose_over_ranks(
      context, beamline, bragg::Integrator(context.engine, {}), describe, true,
      [&](std::size_t frame, const ProcessedFrame& processed) { write(frame, chunks.emplace_back(processed.chunk)); });
  if (context.ranks.rank() > 0) return;

  pipeline::Known told = harvest.known;
  for (double* edge : {&told.cell.a, &told.cell.b, &told.cell.c}) *edge *= 1 + recipe.defects.cell_error;
  bragg::Settings processing = told.integration();
  processing.known_cell = {told.cell, told.space_group};  // Any frame may have several crystals.
  Callbacks callbacks = context.callbacks;
  callbacks.progress = [&](const Progress& made) {
    if (made.pass == Pass::stills || made.pass == Pass::sweep_spots) harvest.add(made.result);
    if (context.callbacks.progress) context.callbacks.progress(made);
  };
  try {
    const IntegrationResult result =
        integrate({context.engine, Ranks::alone(), callbacks}, {series_of(context.engine, beamline, chunks)},
                  {.processing = processing, .normalizes_flux = recipe.is_sweep() && recipe.beam.flux_spread > 0}, {});
    verdict = result.verdict;
    if (recipe.is_sweep()) sweep = result.sweeps[0];
  } catch (const UnindexedSweeps& error) {
    verdict.fail(error.what());
  }
  if (recipe.is_sweep()) harvest.add(sweep);
}

std::vector<model::Experiment> SimulatedExperiment::true_experiments(const std::filesystem::path& frames) const {
  std::vector<model::Experiment> experiments;
  for (std::size_t i = 0; i < (harvest.is_sweep ? 1 : harvest.frames); ++i) {
    model::Experiment& experiment = experiments.emplace_back(beamline.true_experiment(i));
    experiment.identifier = "ewald-truth-" + std::to_string(i + 1);
    if (!frames.empty()) experiment.images = {{frames, i}};
  }
  return experiments;
}

}  // namespace ewald::workflow
