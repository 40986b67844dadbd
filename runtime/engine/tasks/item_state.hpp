#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <mutex>
#include <utility>

#include "runtime/engine/placement/placer.hpp"
#include "runtime/engine/tasks/throttle.hpp"

namespace ewald::detail {

/// The running items that one thread has opened. Each thread waits for its own, so that the end of one does not wake
/// them all.
struct ThreadItems {
  Throttle all{std::numeric_limits<std::size_t>::max()};
  std::atomic<std::size_t> computing = 0;
  std::atomic<bool> cores_pay = true;  // For the last of those.
};

/// What an Item, its tasks and its future share.
class ItemState {
 public:
  explicit ItemState(std::uint64_t number) : number(number) {}

  void fail(std::exception_ptr error) {
    const std::lock_guard lock(mutex_);
    if (!error_) error_ = std::move(error);
  }

  std::exception_ptr error() const {
    const std::lock_guard lock(mutex_);
    return error_;
  }

  void complete() {
    const std::lock_guard lock(mutex_);
    complete_ = true;
    completed_.notify_all();
  }

  bool is_complete() const { return complete_; }
  void wait() const;
  bool wait_until(std::chrono::steady_clock::time_point deadline) const;

  const std::uint64_t number;
  /// Tasks and outputs that have not ended, and one for the Item until it is finished.
  std::atomic<std::size_t> pending = 1;

  // Its builder sets these, until it is finished.
  bool borrows_memory = false;
  bool computes = false;  // It has a task that is not only for the host.
  bool is_traced = false;
  Placement placement;
  ItemTimes times;
  std::shared_ptr<ThreadItems> of_its_thread;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable completed_;
  std::atomic<bool> complete_ = false;
  std::exception_ptr error_;
};

}  // namespace ewald::detail
