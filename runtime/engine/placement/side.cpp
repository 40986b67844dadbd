#include "runtime/engine/placement/side.hpp"

#include <algorithm>

namespace ewald::detail {
namespace {

constexpr double gpu_round_trip = 0.1e-3;

double usable_cores(const Outlook& work) { return std::clamp<double>(static_cast<double>(work.leaves), 1, work.cpus); }

}  // namespace

bool Outlook::is_worth_sharing() const {
  constexpr double shortest_shared = 2e-3;
  constexpr std::size_t leaves_for_each_worker = 4;
  return cores_pay() && on_gpus >= shortest_shared && leaves >= leaves_for_each_worker * (cpus + gpus);
}

Side side_for_call(const Outlook& work) {
  const bool cores_are_sooner = work.on_core / usable_cores(work) < work.on_gpus + gpu_round_trip;
  return cores_are_sooner || work.is_worth_sharing() ? Side::any : Side::gpu;
}

Side side_in_stream(const Outlook& work, const Backlog& backlog) {
  const double on_cores = work.on_core / std::clamp(work.on_core / shortest_task, 1.0, usable_cores(work));
  const bool cores_are_sooner = backlog.of_cores + margin_for_cores * on_cores < backlog.of_gpus + work.on_gpus;
  return work.cores_pay() && cores_are_sooner ? Side::core : Side::gpu;
}

}  // namespace ewald::detail
