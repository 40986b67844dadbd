// Polynomials and moments can be a hundred times as large as their tasks, so a call may not hold all of them at once.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/grid/plan.hpp"

namespace ewald::grid {

/// One call's chunks in passes. Each pass overwrites the buffers of the one before, which also makes it wait for them.
struct Passes {
  Passes(Engine& engine, const Plan& plan, int added_degree, std::string_view name);

  std::vector<Range> chunks;                         // Of each pass.
  std::vector<std::vector<Buffer<double>>> buffers;  // By chunk and level; empty where that has no tasks.
};

}  // namespace ewald::grid
