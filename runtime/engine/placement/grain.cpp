#include "runtime/engine/placement/grain.hpp"

#include <algorithm>
#include <numeric>

namespace ewald::detail {
namespace {

constexpr double shortest_task = 0.3e-3;  // Twenty times StarPU's cost for one.
constexpr double gpu_round_trip = 0.1e-3;
constexpr double short_graph = 20e-3;       // On the GPUs. A longer item of a series is cut like a single call.
constexpr double max_tasks_per_worker = 8;  // Enough to even out the load, and to hide copies behind kernels.

std::size_t tasks_for(double seconds, int workers) {
  const auto tasks = static_cast<std::size_t>(std::clamp(seconds / shortest_task, 1.0, max_tasks_per_worker * workers));
  const auto round = static_cast<std::size_t>(workers);
  return tasks > round ? tasks / round * round : tasks;
}

}  // namespace

Division divide(Cost whole, int cpus, int gpus, bool policy_predicts) {
  if (gpus == 0) return {cpus == 1 ? 1 : tasks_for(whole.cpu, cpus)};
  if (cpus == 0) return {tasks_for(whole.cuda, gpus)};
  const double on_gpus = whole.cuda / gpus;
  // Whoever names a policy without predictions wants to see what it does with every worker.
  if (!policy_predicts || whole.cpu / cpus < on_gpus + gpu_round_trip) return {tasks_for(whole.cpu, cpus + gpus)};
  // However long the work is: a task small enough for a core to end in time leaves most of a GPU idle.
  return {tasks_for(whole.cuda, gpus), false};
}

Side side_for(Cost whole, const StreamShare::Offer& offer) {
  if (offer.side == Side::any || whole.cuda >= short_graph) return Side::any;
  return offer.side == Side::core && whole.cpu <= offer.longest_estimate ? Side::core : Side::gpu;
}

std::vector<Range> even_ranges(std::size_t leaves, std::size_t tasks) {
  tasks = std::min(tasks, leaves);
  std::vector<Range> ranges(tasks);
  for (std::size_t i = 0, first = 0; i < tasks; first += ranges[i++].count) {
    ranges[i] = {first, leaves / tasks + (i < leaves % tasks ? 1 : 0)};
  }
  return ranges;
}

std::vector<Range> tapered_ranges(std::size_t leaves, std::size_t workers) {
  std::vector<Range> ranges;
  std::size_t done = 0;
  for (const double share : {0.48, 0.75, 0.89, 0.965, 1.0}) {
    const auto end = static_cast<std::size_t>(share * static_cast<double>(leaves));
    for (const Range& range : even_ranges(end - done, workers)) ranges.push_back({done + range.first, range.count});
    done = end;
  }
  return ranges;
}

std::vector<Range> weighted_ranges(std::span<const double> weights, std::size_t tasks) {
  double left = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!(left > 0)) return even_ranges(weights.size(), tasks);
  std::vector<Range> ranges;
  for (std::size_t first = 0; first < weights.size(); first = ranges.back().end()) {
    const std::size_t tasks_left = tasks - ranges.size();
    const double share = left / static_cast<double>(tasks_left);
    std::size_t end = first + 1;
    double taken = weights[first];
    while (end < weights.size() && (tasks_left == 1 || taken + weights[end] / 2 <= share)) taken += weights[end++];
    ranges.push_back({first, end - first});
    left -= taken;
  }
  return ranges;
}

std::vector<Range> ranges_of(std::size_t leaves, std::size_t grain) {
  std::vector<Range> ranges;
  for (std::size_t first = 0; first < leaves; first = ranges.back().end()) {
    ranges.push_back({first, std::min(grain, leaves - first)});
  }
  return ranges;
}

}  // namespace ewald::detail
