// One call on several GPUs. Each *owner*, which the engine maps to a GPU, has consecutive chunks of the matrix. It
// integrates their tasks, on those planes of the potentials that they reach. Collocation must add each point's terms in
// one place, so there an owner also has regions of the levels, and gets the polynomials of the chunks that reach them.
#pragma once

#include <cstddef>
#include <vector>

#include "runtime/grid/plan.hpp"

namespace ewald::grid {

/// Completes a plan that has owners: cuts the levels into regions, and gives those and the chunks their own footprints.
void divide_among_owners(Engine& engine, Plan& plan);

/// These chunks in rounds of one for each owner. Submitted in that order, they give all GPUs an early start.
std::vector<std::vector<std::size_t>> rounds_of(const Plan& plan, Range chunks);

}  // namespace ewald::grid
