#pragma once

#include <sched.h>

#include <cstddef>
#include <span>

#include "runtime/engine/engine.hpp"

namespace ewald::detail {

/// What one rank could use of its node. Ranks with the same claim divide it; a launcher may have divided it already.
struct Claim {
  cpu_set_t cores;
  std::size_t visible_gpus;  // A hash of their list.
};

Claim own_claim();

/// Binds this process to its cores, and chooses its GPUs. Options that are set count for each rank.
void take_share(std::span<const Claim> claims_on_node, int own, EngineOptions& options);

}  // namespace ewald::detail
