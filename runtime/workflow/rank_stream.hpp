// Streams of frames that several processes share. Every rank makes the same calls.
#pragma once

#include "runtime/bragg/bragg.hpp"
#include "runtime/engine/ranks.hpp"

namespace ewald::workflow {

/// Each rank reads and processes its share of the frames. The first rank's sink gets every result, in order. With
/// several ranks the source must know its length.
void stream_over_ranks(Engine& engine, Ranks& ranks, const bragg::Integrator& integrator,
                       const bragg::FrameSource& source, const bragg::FrameSink& sink);

/// What a job does between the two passes of a sweep. Each may be empty.
struct SweepHooks {
  /// Gets the refined beam and detector on every rank. Returns whether the frames have other masks from now on.
  std::function<bool(const model::Experiment&)> planned{};
  std::function<bragg::EarlyPlan()> early_plan{};
  bragg::FrameSink unreadable{};  // Needed with that, as bragg::measure_sweep says.
};

/// bragg::integrate_sweep, for a pass that shares the frames among the ranks and gives only the first their results.
/// That one indexes and predicts for all, and alone has the result.
bragg::SweepResult integrate_sweep_over_ranks(Engine& engine, Ranks& ranks, bragg::SweepSettings settings,
                                              model::Experiment experiment, const bragg::Integrator::Reader& read,
                                              const bragg::SweepPass& pass, const SweepHooks& hooks = {});

}  // namespace ewald::workflow
