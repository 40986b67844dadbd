#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codelets/core/view.hpp"

namespace ewald {

struct CodeletStatistics {
  std::uint64_t cpu = 0;  // Tasks that ran on a core.
  std::uint64_t cuda = 0;
  double seconds = 0;
};

struct BufferUse {
  std::uint64_t id = 0;
  std::string name;
  std::uint64_t bytes = 0;
  Access access = Access::read;
  bool on_host = false;  // It starts with content in main memory.
  bool output = false;   // It goes back there at its item's end.
};

/// What the scheduler knew of a task. Dependencies follow from the order of submission and the accesses.
struct Submission {
  std::uint64_t number = 0;  // Counted from 1.
  double time = 0;
  double predicted_cpu = 0;
  double predicted_cuda = 0;
  bool may_use_cpu = false;
  bool may_use_cuda = false;
  int priority = 0;
  std::vector<BufferUse> buffers;
  bool host_only = false;  // No GPU could run it, whatever the workers.
  std::optional<std::size_t> owner{};
};

/// When an item was built and when it ended, in seconds since the engine started.
struct ItemTimes {
  std::uint64_t item = 0;
  double waited = 0;  // For earlier items to end, before it was opened.
  double opened = 0;
  double closed = 0;
  double ended = 0;
  bool in_series = false;
  // Since its thread opened the item before: the seconds that it waited for futures and for room in a series, and
  // the items whose futures it took or waited for.
  double blocked = 0;
  std::vector<std::uint64_t> awaited{};
};

/// A task or a copy on the timeline. Times are seconds since the engine started.
struct TraceEvent {
  std::string lane;  // A worker, or a link between two memories.
  std::string name;  // The codelet, or the buffer that was copied.
  double start = 0;
  double seconds = 0;
  std::uint64_t item = 0;   // Of a task, counted from 1.
  std::uint64_t bytes = 0;  // Of a copy.
  Submission submission;    // Of a task.
};

/// What the engine did over some time. Seconds are summed over workers and links, which overlap.
struct Statistics {
  double allocation_seconds = 0;
  double copy_in_seconds = 0;  // Copies away from main memory, and between GPUs.
  double kernel_seconds = 0;
  double copy_out_seconds = 0;
  std::uint64_t bytes_moved = 0;
  std::map<std::string, std::uint64_t> bytes_by_name;  // Between memories, by the buffer's name.
  std::map<std::string, CodeletStatistics> codelets;
  std::map<std::string, std::uint64_t> tasks_by_worker;
  std::vector<TraceEvent> trace;  // Filled if EngineOptions::trace is set.
  std::vector<ItemTimes> items;   // Likewise.
  std::vector<std::string> warnings;

  /// Zero for a name that never moved.
  std::uint64_t bytes_of(const std::string& name) const {
    const auto found = bytes_by_name.find(name);
    return found == bytes_by_name.end() ? 0 : found->second;
  }
};

}  // namespace ewald
