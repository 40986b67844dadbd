#include "drivers/integrate/summary.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/cli/frame_progress.hpp"

namespace ewald::integrate {
namespace {

void add_counts(cli::Run& run, std::initializer_list<std::pair<const char*, std::size_t>> counts) {
  for (const auto& [key, count] : counts) run.add_figure(key, static_cast<double>(count));
}

void summarize_stills(cli::Run& run, const workflow::FrameCounts& counts) {
  add_counts(run, {{"hits", counts.hits},
                   {"indexed", counts.indexed},
                   {"crystals", counts.crystals},
                   {"spots", counts.spots},
                   {"reflections", counts.reflections}});
  run.say(fmt::format("{} frames at {:.1f} frames/s: {} hits, {} indexed ({}); {} crystals, {} reflections",
                      counts.frames, static_cast<double>(counts.frames) / run.report().runs.back().seconds, counts.hits,
                      counts.indexed, cli::rates_of(counts), counts.crystals, counts.reflections));
}

void summarize_sweeps(cli::Run& run, const std::vector<bragg::SweepResult>& results) {
  std::size_t indexed = 0, reflections = 0, partials = 0;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const bragg::SweepResult& result = results[i];
    const model::Experiment& experiment = result.experiment;
    const model::Sweep& sweep = experiment.sweep;
    run.say(fmt::format("Sweep {}: {} frames of {:.4g}° from {:.6g}°; {} 3D spots", i + 1, sweep.frames, sweep.step,
                        sweep.start, result.chains));
    if (const std::optional<bragg::SweepFit>& fit = result.fit) {
      run.say(
          fmt::format("  indexed about the axis {:.3f},{:.3f},{:.3f}: {} of {} 3D spots fit to {:.2f} pixels, at a "
                      "distance of {:.2f} mm",
                      sweep.axis.x, sweep.axis.y, sweep.axis.z, fit->kept, fit->chains, fit->rms_distance,
                      experiment.detector->panels[0].distance()));
    }
    if (!experiment.crystal) continue;
    const auto measured = std::ranges::count_if(result.combined, [](const bragg::Combined& c) { return c.frames > 0; });
    run.say(fmt::format("  mosaicity {:.4f}°, broadening {:.4f}°/Å; {} reflections from {} partials",
                        experiment.profile.mosaicity, experiment.profile.broadening, measured, result.partials.size()));
    ++indexed;
    reflections += measured;
    partials += result.partials.size();
  }
  add_counts(run,
             {{"sweeps", results.size()}, {"indexed", indexed}, {"reflections", reflections}, {"partials", partials}});
  run.add_figure("mosaicity", results[0].experiment.profile.mosaicity);
  run.add_figure("broadening", results[0].experiment.profile.broadening);
}

}  // namespace

int summarize(cli::Run& run, const workflow::IntegrationResult& result) {
  const workflow::FrameCounts& counts = result.counts;
  add_counts(run, {{"frames", counts.frames}, {"damaged", counts.unreadable}});
  if (result.sweeps.empty()) {
    summarize_stills(run, counts);
  } else {
    summarize_sweeps(run, result.sweeps);
  }
  for (const std::string& failure : result.unindexed_sweeps)
    fmt::print(stderr, "ewald-integrate: {} (--axis)\n", failure);
  if (counts.unreadable > 0) {
    fmt::print(stderr, "ewald-integrate: {} of {} frames damaged; the outputs hold the others\n", counts.unreadable,
               counts.frames);
  }
  return std::max(run.conclude(result.verdict), counts.unreadable > 0 ? 1 : 0);
}

}  // namespace ewald::integrate
