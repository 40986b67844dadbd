// What can go wrong between a detector and its frames' processing.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/model/verdict.hpp"

namespace ewald::io::stream {

enum class Fault {
  missing_frames,
  repeated_frames,
  reordered_frames,
  late_frames,
  mismatched_frames,
  missing_start,
  repeated_start,
  unusable_mask,
  missing_end,
  sender_lost,
  sender_silent,
  sender_reconnected,
  sender_restarted,
  geometry_changed,
  malformed_messages,
  oversized_messages,
  stray_messages,
  unsaved_frames,
  dropped_frames,
};
inline constexpr std::size_t fault_kinds = static_cast<std::size_t>(Fault::dropped_frames) + 1;

struct FaultCount {
  Fault fault{};
  std::size_t count = 0;
  std::string first{};  // What is known of the first of them.

  /// The enumerator's name.
  std::string_view key() const;
  std::string text() const;
  /// Whether frames that the detector took are not in the results, or not in the saved file.
  bool loses_frames() const;
  bool is_harmless() const;
};

/// Doubts those that have cost data or may have, and notes the others.
model::Verdict verdict_on(const std::vector<FaultCount>& faults);

/// Counts the faults of one series, and tells of the first of each kind at once. Thread-safe.
class FaultLog {
 public:
  explicit FaultLog(std::function<void(const FaultCount&)> warn) : warn_(std::move(warn)) {}

  void add(Fault fault, const std::string& detail, std::size_t count = 1);
  /// For a frame that was given up, and has come after all.
  void take_back(Fault fault);
  /// Those that have happened.
  std::vector<FaultCount> counts() const;

 private:
  std::function<void(const FaultCount&)> warn_;
  mutable std::mutex mutex_;
  std::array<FaultCount, fault_kinds> counts_{};
};

}  // namespace ewald::io::stream
