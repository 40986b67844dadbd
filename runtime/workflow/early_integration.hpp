#pragma once

#include <future>
#include <stop_token>

#include "runtime/bragg/bragg.hpp"

namespace ewald::workflow {

/// Makes a sweep's early plan from the spots of its first two thirds. If the frames are still coming, it then measures
/// them on a thread of its own, beside the pass that finds the spots.
class EarlyIntegration {
 public:
  EarlyIntegration(Engine& engine, bragg::SweepSettings settings, model::Experiment sweep, bragg::FrameSource source)
      : engine_(engine),
        settings_(std::move(settings)),
        sweep_(std::move(sweep)),
        source_(std::move(source)),
        planning_frames_(2 * static_cast<std::size_t>(sweep_.sweep.frames) / 3),
        spots_(sweep_) {}
  ~EarlyIntegration() { stop_.request_stop(); }
  EarlyIntegration(const EarlyIntegration&) = delete;
  EarlyIntegration& operator=(const EarlyIntegration&) = delete;

  /// Every frame, in order.
  void add_spots(std::size_t index, const bragg::FrameResult& result) {
    if (index >= planning_frames_) return;
    spots_.add(sweep_.sweep.first_frame + static_cast<std::int64_t>(index), result);
    if (index + 1 < planning_frames_) return;
    early_ = std::async(source_.wait_for ? std::launch::async : std::launch::deferred, [this] {
      bragg::EarlyPlan early = bragg::plan_early(engine_, settings_, sweep_, spots_.dataset(engine_).table);
      if (!stop_.stop_requested()) bragg::measure_early(engine_, settings_, source_, early, stop_.get_token());
      return early;
    });
  }

  /// Stops measuring. It has no passages on a rank that gets no spots.
  bragg::EarlyPlan finish() {
    stop_.request_stop();
    return early_.valid() ? early_.get() : bragg::EarlyPlan{};
  }

 private:
  Engine& engine_;
  bragg::SweepSettings settings_;
  model::Experiment sweep_;
  bragg::FrameSource source_;
  std::size_t planning_frames_;
  bragg::SpotCollector spots_;
  std::stop_source stop_;
  std::future<bragg::EarlyPlan> early_;  // The last member, so that its thread ends first.
};

}  // namespace ewald::workflow
