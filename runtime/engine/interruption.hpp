#pragma once

#include <chrono>
#include <exception>
#include <functional>

namespace ewald {

/// Stops a job that waits for its own futures, as on Ctrl-C. While this lives, its thread calls `check` about once in
/// each interval as it waits. Once that has thrown, every item that the thread waits for is cancelled with this error.
class Interruption {
 public:
  static constexpr std::chrono::milliseconds interval{50};

  explicit Interruption(std::function<void()> check);
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  /// The innermost one, or null.
  static Interruption* of_this_thread();

  /// Calls the check if it is due, and returns error().
  std::exception_ptr poll();
  /// What the check has thrown, or null.
  std::exception_ptr error() const { return error_; }

 private:
  std::function<void()> check_;
  std::chrono::steady_clock::time_point due_;
  std::exception_ptr error_;
  Interruption* outer_;
};

}  // namespace ewald
