// The two graphs of the grid system. Sizes were checked before.
#pragma once

#include <span>
#include <vector>

#include "codelets/grid/formula.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/grid/plan.hpp"
#include "runtime/grid/ports.hpp"

namespace ewald::grid {

/// With no `grids`, returns the result in temporary buffers.
std::vector<Slab> submit_collocation(Item& item, const Plan& plan, const Formula& formula, const Source& pab,
                                     std::span<const Target> grids);

/// Ends the item.
Future<Derivatives> submit_integration(Item& item, const Plan& plan, const IntegrateOptions& options,
                                       std::span<const Source> potentials, const Source& pab, const Target& hab);

}  // namespace ewald::grid
