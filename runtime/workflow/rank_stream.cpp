#include "runtime/workflow/rank_stream.hpp"

#include <algorithm>

#include "runtime/engine/over_ranks.hpp"
#include "runtime/io/journal/frame_record.hpp"

namespace ewald::workflow {
namespace {

void share_plan(Engine& engine, Ranks& ranks, bragg::SweepResult& plan) {
  model::Experiment& experiment = plan.experiment;
  const std::vector<std::byte> geometry = share_from_first_rank(
      ranks, io::pack({.beam = experiment.beam, .detector = experiment.detector, .radii = plan.radii}));
  for (Array<bragg::SweepPassage>* own : {&plan.passages, &plan.other_passages}) {
    const std::vector passages = share_from_first_rank(ranks, std::vector(own->begin(), own->end()));
    if (ranks.rank() == 0) continue;
    *own = engine.array<bragg::SweepPassage>(passages.size());
    std::ranges::copy(passages, own->begin());
  }
  if (ranks.rank() == 0) return;
  const bragg::FrameResult first = io::unpack(engine, geometry);
  experiment.beam = first.beam;
  experiment.detector = first.detector;
  plan.radii = first.radii;
}

}  // namespace

void stream_over_ranks(Engine& engine, Ranks& ranks, const bragg::Integrator& integrator,
                       const bragg::FrameSource& source, const bragg::FrameSink& sink) {
  if (!source.count && ranks.count() > 1) throw InputError("ranks can share only a source that knows its length");
  const auto process_share = [&](const auto& take) {
    integrator.stream(source.slice(ranks.rank(), ranks.count()),
                      [&](std::size_t place, const bragg::FrameResult& result) {
                        take(ranks.thing_at(place), result);
                        return true;
                      });
  };
  const auto from_bytes = [&](std::span<const std::byte> bytes) { return io::unpack(engine, bytes); };
  gather_in_order(ranks, source.count.value_or(0), process_share, io::pack, from_bytes, sink);
}

bragg::SweepResult integrate_sweep_over_ranks(Engine& engine, Ranks& ranks, bragg::SweepSettings settings,
                                              model::Experiment experiment, const bragg::Integrator::Reader& read,
                                              const bragg::SweepPass& pass, const SweepHooks& hooks) {
  if (ranks.rank() > 0) {
    experiment.crystal.reset();
    settings.forget_indexing();
  }
  bragg::SweepResult result = bragg::plan_sweep(engine, settings, experiment, read, pass);
  bragg::EarlyPlan early = hooks.early_plan ? hooks.early_plan() : bragg::EarlyPlan{};
  bragg::compare_plans(early, result);
  if (ranks.count() > 1) share_plan(engine, ranks, result);
  if (hooks.planned && hooks.planned(result.experiment)) early = {};
  early.serves = share_from_first_rank(ranks, std::move(early.serves));
  if (ranks.count() > 1 && !early.serves.empty()) {
    if (ranks.rank() > 0) early.plan.experiment = experiment;
    share_plan(engine, ranks, early.plan);
  }
  bragg::measure_sweep(engine, settings, result, read, pass, early, hooks.unreadable);
  return result;
}

}  // namespace ewald::workflow
