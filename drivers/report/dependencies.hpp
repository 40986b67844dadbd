// The order that a run's tasks had to keep. Tasks are given in the order of submission.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/engine/statistics.hpp"

namespace ewald::report {

struct Dependency {
  std::size_t from, to;  // Indices of tasks.
  const BufferUse* buffer;
  bool carries_data;  // Otherwise `to` overwrites what `from` used.
};

/// As StarPU derives them from the order of submission and the accesses; sorted by `to`.
std::vector<Dependency> dependencies_of(std::span<const TraceEvent> tasks);

struct ReadyTasks {
  double start, seconds;
  int count;
};

/// The spans of time in which some tasks were submitted, had no unfinished predecessor, and had not started.
std::vector<ReadyTasks> ready_tasks(std::span<const TraceEvent> tasks);

}  // namespace ewald::report
