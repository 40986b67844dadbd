// A sweep's frames can be measured before the last has come, at the predictions from its first spots. Wherever the
// plan from all spots then predicts the same, those measurements stand.
#pragma once

#include <cstdint>
#include <stop_token>
#include <vector>

#include "runtime/bragg/integrate/sweep.hpp"

namespace ewald::bragg {

struct EarlyPlan {
  SweepResult plan;                         // Without passages if the first spots give none that could serve.
  std::vector<Measurement> measurements{};  // For each of its partials.
  std::vector<std::uint8_t> is_measured{};  // For each frame, or empty.
  /// compare_plans sets these: for each frame or for none, and for each of the final passages.
  std::vector<std::uint8_t> serves{};
  std::vector<std::uint32_t> counterparts{};
};

/// The table has an entry for each of the sweep's first frames. Waits.
EarlyPlan plan_early(Engine& engine, const SweepSettings& settings, const model::Experiment& sweep,
                     const model::ReflectionTable& spots);

/// Measures the frames as they come, until they end or a stop is requested. How far it gets changes no result.
void measure_early(Engine& engine, const SweepSettings& settings, const FrameSource& source, EarlyPlan& early,
                   const std::stop_token& stop);

/// Finds the frames that the early plan serves. If there are any, the final plan takes its radii.
void compare_plans(EarlyPlan& early, SweepResult& planned);

/// As measure_sweep, with the early predictions for the frames that they serve. If some of those are measured already,
/// the others do not go through `pass`, and `unreadable` is told of the damaged ones.
void measure_sweep(Engine& engine, const SweepSettings& settings, SweepResult& planned, const Integrator::Reader& read,
                   const SweepPass& pass, EarlyPlan& early, const FrameSink& unreadable);

}  // namespace ewald::bragg
