#pragma once

#include <cstddef>

#include "runtime/engine/host_task.hpp"

namespace ewald {

/// Calls work(0) to work(count - 1) on the engine's cores, a task each, and waits. `Kind` is as for HostTask.
template <class Kind, class Work>
void for_each_on_host(Engine& engine, std::size_t count, const Work& work) {
  if (count == 1) return work(0);
  Item item(engine);
  for (std::size_t i = 0; i < count; ++i) item.submit<HostTask<Kind>>([&work, i] { work(i); });
  item.finish().get();
}

}  // namespace ewald
