// Replays a recorded run through StarPU built on SimGrid. Only ewald-replay links it, in place of the engine.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <string>

#include "runtime/engine/engine.hpp"

namespace ewald::replay {

inline constexpr int max_cores = 256;
inline constexpr int max_gpus = 8;
inline constexpr double usable_share_of_gpu = 0.9;  // Of its memory, as StarPU has it.

/// In bytes and seconds. The defaults are those measured on an H100 and its host.
struct Node {
  int cores = 16;  // Each GPU's driver takes one.
  int gpus = 1;
  double gpu_bytes = 80.0 * (1 << 30);
  double to_gpu = 36.5e9;
  double from_gpu = 31.0e9;
  double between_gpus = 0;  // With 0, such copies pass through main memory.
  double all_links = 0;     // What main memory gives all links together; 0 for no limit.
  double link_latency = 8e-6;
  double task_overhead = 15e-6;  // On the worker.
  double core_speed = 1;         // Relative to the machine of the recording.
  double gpu_speed = 1;
  std::array<double, max_gpus> gpu_shares{1, 1, 1, 1, 1, 1, 1, 1};  // Of that speed, for each GPU.
};

struct Recording {
  Workers workers;
  std::span<const TraceEvent> tasks;  // In the order of submission.
  std::span<const ItemTimes> items;   // In the order of opening.
  double start = 0;
  double seconds = 0;
  std::span<const TraceEvent> tasks_before{};  // Of the run before. The tables that they read are on the GPUs already.
  /// Under MPI, the units of a stream are dealt out in turn. The replay is then of this rank's share.
  std::size_t rank = 0, ranks = 1;
};

struct Prediction {
  double seconds = 0;
  Statistics statistics;  // Its trace and its items, from time 0.
  std::size_t most_items_running = 0;
};

/// Runs these workers of the node, and writes SimGrid's files into `folder`. A process can call it only once.
/// Throws InputError if the policy is unknown, or a task fits no worker.
Prediction predict(const Recording& recording, const Node& node, const Workers& workers, const std::string& policy,
                   const std::filesystem::path& folder);

}  // namespace ewald::replay
