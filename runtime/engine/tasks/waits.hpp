// What a thread has waited for since it last opened an item. A replay needs it to tell the thread's work from waiting.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "runtime/engine/tasks/per_thread.hpp"

namespace ewald::detail {

struct Waits {
  static Waits& of_this_thread() { return per_thread<Waits>(); }

  void time(const auto& wait) {
    const auto start = std::chrono::steady_clock::now();
    wait();
    seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  double seconds = 0;
  std::vector<std::uint64_t> items;
  bool for_series = false;  // For its turn in one.
};

}  // namespace ewald::detail
