// Where a list's work is cut into the parts that become tasks.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/grid/plan.hpp"

namespace ewald::grid {

/// At most this many ranges of about equal weight. Weights are positive.
std::vector<Range> cut_evenly(std::span<const double> weights, std::size_t parts);

/// Sets the plan's sections and budget, and returns the used blocks of each chunk. The plan must have its levels.
std::vector<Range> cut_blocks(Engine& engine, const Survey& survey, Plan& plan);

}  // namespace ewald::grid
