#include "runtime/engine/series.hpp"

#include <stdexcept>
#include <utility>

#include "runtime/engine/session/runtime.hpp"
#include "runtime/engine/session/topology.hpp"
#include "runtime/engine/stream/window.hpp"
#include "runtime/engine/tasks/waits.hpp"

namespace ewald {

Series::Series(Engine& engine, std::size_t units, std::size_t feeders)
    : workers_(detail::part_of({engine.runtime_->placer.competing_cores(), engine.workers().cuda}, feeders)),
      left_(units) {}

Series::Series(const Feeder& feeder) : Series(feeder.engine(), feeder.units(), feeder.feeders()) {
  // A GPU's worker wakes this thread, and with no core idle the system would run it in that worker's place.
  affinity_ = std::make_shared<detail::NarrowedAffinity>(feeder.engine().runtime_->session->gpu_threads());
}

std::size_t Series::room(std::size_t batch) {
  if (workers_.cuda == 0) batch = 1;
  if (batch == 0) return offered_ = 0;
  const detail::ThreadItems& own = *detail::Tasks::of_this_thread();
  offered_ = own.computing < detail::window_of(workers_, batch, own.cores_pay) ? std::min(batch, left_) : 0;
  return offered_;
}

Series::Turn Series::take(std::size_t units) {
  if (units == 0 || units > std::exchange(offered_, 0)) throw std::logic_error("a series has no room for this turn");
  left_ -= units;
  detail::Waits::of_this_thread().for_series = true;
  return Turn(units);
}

void Series::wait_until(const std::function<bool()>& condition) const {
  if (condition()) return;
  detail::Waits::of_this_thread().time([&] { detail::Tasks::of_this_thread()->all.wait_until(condition); });
}

std::function<void()> Series::waker() {
  return [items = detail::Tasks::of_this_thread()] { items->all.wake(); };
}

}  // namespace ewald
