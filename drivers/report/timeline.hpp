#pragma once

#include <span>
#include <string>
#include <vector>

#include "drivers/report/page.hpp"
#include "runtime/engine/statistics.hpp"

namespace ewald::report {

/// One run, from Statistics::trace of an engine with EngineOptions::trace.
struct Timeline {
  std::string name;
  std::span<const TraceEvent> events;
  double start = 0;  // On the events' clock. With no `seconds`, the events themselves give both.
  double seconds = 0;
  std::vector<std::string> lanes{};    // Shown even if they stayed idle.
  std::span<const ItemTimes> items{};  // With these, it also shows the submitting threads and the ready tasks.
};

/// Of a longer run, only the events that start first are kept, and the page says so.
inline constexpr std::size_t max_timeline_events = 50000;

/// Sorted by name. The timeline gives the i-th the colour series_colour(i), which a chart beside it should use too.
std::vector<std::string> codelets_in(const std::vector<Timeline>& runs);

/// A lane for each worker and link, which the reader zooms and drags. With several runs, a list picks one.
Html timeline(const std::vector<Timeline>& runs);

}  // namespace ewald::report
