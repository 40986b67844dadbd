// Dependencies that no buffer shows: the program waited for some items, and only then built the next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "runtime/engine/statistics.hpp"

namespace ewald::tune {

struct Join {
  enum class Kind { wait, before_stream, after_stream };
  Kind kind;
  std::vector<std::uint64_t> awaited;  // Items.
  double host_seconds;                 // From their end until the next item was opened.
};

/// A run falls into phases. Join i ends phase i; every later task follows it, and so does every later join.
struct Phases {
  std::vector<Join> joins;
  std::unordered_map<std::uint64_t, std::size_t> of_item;

  std::size_t of(const TraceEvent& task) const {
    const auto found = of_item.find(task.item);
    return found == of_item.end() ? 0 : found->second;
  }
};

/// `items` are in the order of opening. Waits within a stream are no joins: they only limit the items in flight.
Phases phases_of(std::span<const TraceEvent> tasks, std::span<const ItemTimes> items);

}  // namespace ewald::tune
