// What the submitting threads of a recording would do with other workers. It needs no StarPU.
#pragma once

#include <cstddef>
#include <vector>

#include "runtime/engine/replay/replay.hpp"

namespace ewald::replay {

struct ScriptedTask {
  const TraceEvent* recorded;
  double submission_seconds;  // That the thread takes to get to it.
  bool on_cpu, on_cuda;
  double cpu_seconds, cuda_seconds;  // Measured on the kind of worker that ran it, and predicted for the other.
};

struct ScriptedItem {
  const ItemTimes* recorded;
  std::vector<std::uint64_t> awaited;  // The items that must have ended before the thread goes on to this one.
  double seconds_before = 0;           // Of the thread's own work, such as parsing and taking results.
  double closing_seconds = 0;
  std::vector<ScriptedTask> tasks;
};

struct Script {
  std::vector<std::vector<ScriptedItem>> threads;  // One, or a stream's feeders.
  std::size_t batch = 1;
  bool cores_take_part = false;  // In the stream.
  double seconds_after = 0;      // Of the thread's work after the last item's end.
};

Script make_script(const Recording& recording, const Node& node, const Workers& workers);

}  // namespace ewald::replay
