// How many items of a stream are under way.
#pragma once

#include <algorithm>
#include <cstddef>

#include "runtime/engine/engine.hpp"

namespace ewald::detail {

/// Of batches, one arrives, one leaves, and two take turns at the kernels. Single units need more: the four whose
/// kernels are queued end together, and the GPU would wait for the host to answer.
constexpr std::size_t items_for_each_gpu(std::size_t batch) { return batch > 1 ? 4 : 8; }

/// What each feeder counts on. It has some of every kind of worker that there is.
inline Workers part_of(const Workers& workers, std::size_t feeders) {
  const auto part = [&](int count) { return count > 0 ? std::max(1, count / static_cast<int>(feeders)) : 0; };
  return {.cpu = part(workers.cpu), .cuda = part(workers.cuda), .host_only = part(workers.host_only)};
}

/// How many items one thread keeps under way. Cores get an item only if the GPUs have a backlog as long as they take.
inline std::size_t window_of(const Workers& workers, std::size_t batch, bool cores_take_part) {
  const std::size_t for_cores = std::size_t{2} * workers.cpu;
  if (workers.cuda == 0) return for_cores;
  return items_for_each_gpu(batch) * workers.cuda + (cores_take_part ? (for_cores + batch - 1) / batch : 0);
}

/// How many finished items may be running before a new one waits.
inline std::size_t max_items_for(const Workers& workers) {
  return 2 * static_cast<std::size_t>(workers.cpu + workers.host_only) + items_for_each_gpu(1) * workers.cuda;
}

}  // namespace ewald::detail
