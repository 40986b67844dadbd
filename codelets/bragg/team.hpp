// An algorithm with much control flow is written once, for a team of threads that all run it: one core, a warp or a
// block (team.cuh). Every member must reach each collective call, and all get the same result from it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "codelets/core/view.hpp"

#ifdef __CUDACC__
#define EWALD_TEAM __device__
#else
#define EWALD_TEAM
#endif

namespace ewald::bragg {

struct SerialTeam {
  static constexpr int rank() { return 0; }
  static constexpr int size() { return 1; }
  /// Makes the members' writes visible to each other.
  static void sync() {}

  template <class T>
  static T sum(T value) {
    return value;
  }
  template <std::size_t N>
  static void sum_each(double (&/*values*/)[N]) {}
  template <class T>
  static T max(T value) {
    return value;
  }
  static bool any(bool value) { return value; }
  /// The sum over the members of lower rank. Adds the sum over all of them to `total`, from which it counts.
  static int offset(int count, int& total) {
    total += count;
    return total - count;
  }
  /// The value that would be at position k after sorting in ascending order. None is NaN.
  static float kth(const float* values, int count, int k) {
    std::vector<float> copy(values, values + count);
    std::nth_element(copy.begin(), copy.begin() + k, copy.end());
    return copy[k];
  }

  // Updates that are atomic among all threads of a task.
  static void add(std::int64_t& target, std::int64_t value) {
    target = static_cast<std::int64_t>(static_cast<std::uint64_t>(target) + static_cast<std::uint64_t>(value));
  }
  static void add(std::int32_t& target, std::int32_t value) { target += value; }
  static void set_bits(std::uint64_t& target, std::uint64_t bits) { target |= bits; }
  /// Returns the value before.
  static std::uint32_t lower(std::uint32_t& target, std::uint32_t value) {
    const std::uint32_t before = target;
    target = std::min(before, value);
    return before;
  }
};

/// The position of the greatest of key(0) ... key(count - 1), the first of equals, or -1 if all are -infinity.
template <class Team, class Key>
EWALD_TEAM int position_of_greatest(const Team& team, int count, const Key& key) {
  float best = -INFINITY;
  int where = -1;
  for (int i = team.rank(); i < count; i += team.size()) {
    const float value = key(i);
    if (value > best) {
      best = value;
      where = i;
    }
  }
  const float greatest = team.max(best);
  const int first = -team.max(where >= 0 && best == greatest ? -where : -count);
  return first < count ? first : -1;
}

/// Calls keep(i, position) for every i below `count` that passes the test, with positions in order. Returns how many.
template <class Team, class Test, class Keep>
EWALD_TEAM int compact(const Team& team, int count, const Test& test, const Keep& keep) {
  int total = 0;
  for (int first = 0; first < count; first += team.size()) {
    const int i = first + team.rank();
    const bool passes = i < count && test(i);
    const int position = team.offset(passes ? 1 : 0, total);
    if (passes) keep(i, position);
  }
  team.sync();
  return total;
}

}  // namespace ewald::bragg
