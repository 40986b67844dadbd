#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

namespace ewald::cli {

/// One line on a terminal that shows how far long work has come. It appears after half a second, and is gone at the
/// end.
class Progress {
 public:
  /// `things` is a plural, such as "frames".
  Progress(std::string things, std::size_t total, bool quiet);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(std::size_t done, std::string_view detail = {});

 private:
  using Clock = std::chrono::steady_clock;

  std::string things_;
  std::size_t total_;
  bool enabled_;
  bool shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_ = start_ + std::chrono::milliseconds(500);
};

}  // namespace ewald::cli
