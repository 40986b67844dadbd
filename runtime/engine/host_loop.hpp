#pragma once

#include <cstddef>
#include <utility>

#include "runtime/engine/host_task.hpp"
#include "runtime/engine/stream/series_state.hpp"

namespace ewald {

/// Calls work(0) to work(count - 1) on the engine's cores, a task each, and waits. `Kind` is as for HostTask. It may
/// be called while a stream's unit is being submitted, and is then no part of that unit.
template <class Kind, class Work>
void for_each_on_host(Engine& engine, std::size_t count, const Work& work) {
  struct OutOfTurn {
    ~OutOfTurn() { detail::current_turn() = std::move(turn); }
    detail::TurnState turn = std::exchange(detail::current_turn(), {});
  };
  if (count == 1) return work(0);
  const OutOfTurn meanwhile;
  Item item(engine);
  for (std::size_t i = 0; i < count; ++i) item.submit<HostTask<Kind>>([&work, i] { work(i); });
  item.finish().get();
}

}  // namespace ewald
