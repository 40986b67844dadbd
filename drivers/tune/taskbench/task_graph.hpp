// Parameterised task graphs, after Slaughter et al., "Task Bench: a parameterized benchmark for evaluating parallel
// runtime performance", SC 2020. A graph is a sequence of steps, and a point depends only on points of the step before.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/future.hpp"

namespace ewald::taskbench {

enum class Pattern { stencil, tree, fft, random };

struct TaskGraph {
  Pattern pattern = Pattern::stencil;
  int width = 16;
  int steps = 32;
  int fan_in = 3;  // Of the random pattern; at most Point::max_inputs.
  std::size_t bytes = 4096;
  double task_seconds = 500e-6;  // On a core.
  double imbalance = 0;          // Each task's length is uniform within 1 ± this.
  double gpu_speedup = 10;
  std::uint64_t seed = 1;

  int points_in(int step) const;
  /// Points of the step before, each once.
  std::vector<int> predecessors(int step, int point) const;
  double seconds_of(int step, int point) const;
};

/// Submits the graph as one item. The result is a hash of its last step's outputs.
Future<std::uint64_t> submit(Engine& engine, const TaskGraph& graph);
/// The same hash, without the engine.
std::uint64_t expected_result(const TaskGraph& graph);

}  // namespace ewald::taskbench
