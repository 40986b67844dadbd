#include "drivers/tune/joins.hpp"

#include <algorithm>
#include <map>
#include <unordered_set>

namespace ewald::tune {

Phases phases_of(std::span<const TraceEvent> tasks, std::span<const ItemTimes> items) {
  std::unordered_set<std::uint64_t> computing;  // The other items only read or write files, also within a stream.
  for (const TraceEvent& task : tasks) {
    if (!task.submission.host_only) computing.insert(task.item);
  }
  std::unordered_set<std::uint64_t> ever_awaited;
  for (const ItemTimes& item : items) ever_awaited.insert(item.awaited.begin(), item.awaited.end());

  Phases phases;
  std::map<std::uint64_t, double> unjoined;  // When each earlier item ended.
  bool in_stream = false;
  double stream_end = 0;
  double last_closed = 0;
  for (const ItemTimes& item : items) {
    Join join{Join::Kind::wait, {}, 0};
    if (!in_stream && item.in_series) {
      // The threads that feed a stream are not the one that waited for its inputs.
      join.kind = Join::Kind::before_stream;
      for (const auto& [earlier, ended] : unjoined) {
        if (ever_awaited.contains(earlier)) join.awaited.push_back(earlier);
      }
      in_stream = true;
    } else if (!in_stream) {
      join.awaited = item.awaited;
    } else if (!item.in_series && computing.contains(item.item) && stream_end <= item.opened) {
      join.kind = Join::Kind::after_stream;
      for (const auto& [earlier, ended] : unjoined) join.awaited.push_back(earlier);
      in_stream = false;
    }

    std::vector<std::uint64_t> ended;
    double host_start = last_closed;
    for (const std::uint64_t earlier : join.awaited) {
      const auto found = unjoined.find(earlier);
      if (found == unjoined.end() || found->second > item.opened) continue;
      ended.push_back(earlier);
      host_start = std::max(host_start, found->second);
      unjoined.erase(found);
    }
    if (!ended.empty()) {
      phases.joins.push_back({join.kind, std::move(ended), std::max(0.0, item.opened - item.waited - host_start)});
    }
    phases.of_item[item.item] = phases.joins.size();
    unjoined[item.item] = item.ended;
    last_closed = std::max(last_closed, item.closed);
    if (item.in_series) stream_end = std::max(stream_end, item.ended);
  }
  return phases;
}

}  // namespace ewald::tune
