// Writes a timeline in Chrome's trace event format. It needs no running engine.
#pragma once

#include <cstddef>
#include <ostream>
#include <span>
#include <string>

#include "runtime/engine/engine.hpp"

namespace ewald {

struct TraceHeader {
  std::string program;
  std::string policy;
  Workers workers;
  std::size_t most_items_running = 0;
};

struct TracedRun {
  double start = 0;  // On the engine's clock.
  double seconds = 0;
  const Statistics* statistics = nullptr;
};

void write_trace_events(std::ostream& out, const TraceHeader& header, std::span<const TracedRun> runs);

}  // namespace ewald
