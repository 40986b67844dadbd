#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <utility>

#include "runtime/engine/stream/series_state.hpp"
#include "runtime/engine/throttle.hpp"

namespace ewald::detail {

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
  bool has_tasks = false;
  bool is_traced = false;
  TurnState turn;
  double estimate_on_core = 0;
  double predicted_on_core = 0;
  std::size_t leaves = 1;
  ItemTimes times;
  std::shared_ptr<Throttle> of_its_thread;

  std::atomic<double> seconds_on_cores = 0;
  // Under its series' mutex.
  bool is_counted = false;
  std::size_t cores_held = 0;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable completed_;
  std::atomic<bool> complete_ = false;
  std::exception_ptr error_;
};

}  // namespace ewald::detail
