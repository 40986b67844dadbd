#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>

namespace ewald::detail {

/// Counts things in flight, and lets a thread wait until there are few enough.
class Throttle {
 public:
  explicit Throttle(std::size_t limit) : limit_(limit) {}

  void wait_for_room() { wait_until_below(limit_); }
  void wait_until_empty() { wait_until_below(1); }

  /// The condition is tested whenever a thing leaves. No lock is held meanwhile, so it may submit work.
  void wait_until(const std::function<bool()>& condition) {
    std::unique_lock lock(mutex_);
    while (true) {
      const std::size_t seen = changes_;
      lock.unlock();
      if (condition()) return;
      lock.lock();
      changed_.wait(lock, [&] { return changes_ != seen; });
    }
  }

  /// Has the conditions tested again.
  void wake() {
    const std::lock_guard lock(mutex_);
    ++changes_;
    changed_.notify_all();
  }

  std::size_t limit() const { return limit_; }
  std::size_t count() {
    const std::lock_guard lock(mutex_);
    return count_;
  }

  void enter() {
    const std::lock_guard lock(mutex_);
    ++count_;
  }

  void leave() {
    const std::lock_guard lock(mutex_);
    --count_;
    ++changes_;
    changed_.notify_all();
  }

 private:
  void wait_until_below(std::size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return count_ < count; });
  }

  const std::size_t limit_;
  std::size_t count_ = 0, changes_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace ewald::detail
