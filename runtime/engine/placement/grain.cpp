#include "runtime/engine/placement/grain.hpp"

#include <algorithm>
#include <numeric>

namespace ewald {

std::vector<Range> split_evenly(std::size_t leaves, std::size_t parts) {
  parts = std::min(parts, leaves);
  std::vector<Range> ranges(parts);
  for (std::size_t i = 0, first = 0; i < parts; first += ranges[i++].count) {
    ranges[i] = {first, leaves / parts + (i < leaves % parts ? 1 : 0)};
  }
  return ranges;
}

}  // namespace ewald

namespace ewald::detail {
namespace {

constexpr std::size_t max_tasks_per_worker = 8;  // Enough to even out the load, and to hide copies behind kernels.

std::size_t tasks_for(double seconds, std::size_t workers, std::size_t most_for_each = max_tasks_per_worker) {
  const auto most = static_cast<double>(most_for_each * workers);
  const auto tasks = static_cast<std::size_t>(std::clamp(seconds / shortest_task, 1.0, most));
  return tasks > workers ? tasks / workers * workers : tasks;
}

}  // namespace

std::size_t task_count(const Outlook& work, Side side) {
  if (work.gpus == 0 || side == Side::core) return work.cpus == 1 ? 1 : tasks_for(work.on_core, work.cpus);
  if (work.cpus == 0 || side == Side::gpu) return tasks_for(work.on_gpus * work.gpus, work.gpus);
  const std::size_t workers = work.cpus + work.gpus, tasks = tasks_for(work.on_core, workers);
  // The GPUs take a part of the tasks, which leaves each core too few to end in step with the others.
  const std::size_t finer = tasks_for(work.on_gpus, workers, 2 * max_tasks_per_worker);
  return work.is_worth_sharing() ? std::max(tasks, finer) : tasks;
}

std::vector<Range> tapered_ranges(std::size_t leaves, std::size_t workers) {
  std::vector<Range> ranges;
  std::size_t done = 0;
  for (const double share : {0.48, 0.75, 0.89, 0.965, 1.0}) {
    const auto end = static_cast<std::size_t>(share * static_cast<double>(leaves));
    for (const Range& range : split_evenly(end - done, workers)) ranges.push_back({done + range.first, range.count});
    done = end;
  }
  return ranges;
}

std::size_t leaves_for_gpus(const Outlook& work, std::size_t leaves_to_fill_gpu) {
  const double on_cores = margin_for_cores * work.on_core / work.cpus, leaves = static_cast<double>(work.leaves);
  const std::size_t one_round = std::min(work.leaves, leaves_to_fill_gpu * work.gpus);  // Fewer would take as long.
  if (work.on_gpus * static_cast<double>(one_round) / leaves > on_cores) return 0;
  return std::max(one_round, static_cast<std::size_t>(leaves * on_cores / (on_cores + work.on_gpus)));
}

std::vector<Range> shared_ranges(const Outlook& work, std::size_t of_gpus, std::size_t leaves_to_fill_gpu) {
  const auto gpus = static_cast<std::size_t>(work.gpus);
  const std::size_t for_each = std::clamp<std::size_t>(of_gpus / (leaves_to_fill_gpu * gpus), 1, max_tasks_per_worker);
  std::vector<Range> ranges = split_evenly(of_gpus, for_each * gpus);
  for (const Range& range : tapered_ranges(work.leaves - of_gpus, work.cpus)) {
    ranges.push_back({of_gpus + range.first, range.count});
  }
  return ranges;
}

std::vector<Range> weighted_ranges(std::span<const double> weights, std::size_t tasks) {
  double left = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!(left > 0)) return split_evenly(weights.size(), tasks);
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
