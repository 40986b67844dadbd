// A run's figures: as JSON, as a timeline and as a few lines for the terminal.
#pragma once

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "runtime/engine/engine.hpp"

namespace ewald::cli {

struct TimedRun {
  double seconds = 0;
  Statistics statistics;
  double start = 0;  // On the engine's clock.
};

struct Report {
  std::string program;
  std::string policy;
  Workers workers;
  std::size_t most_items_running = 0;
  std::vector<TimedRun> runs;  // At least one. The first includes what the engine did before it.
  std::map<std::string, double> figures;
};

void write_statistics(std::ostream& out, const Report& report);
/// Every run, in Chrome's trace event format.
void write_trace(std::ostream& out, const Report& report);
std::string summary(const Report& report);

}  // namespace ewald::cli
