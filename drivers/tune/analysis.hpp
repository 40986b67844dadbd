// What a recorded run says of itself: its bounds, and what was busy.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "drivers/cli/report.hpp"
#include "drivers/tune/joins.hpp"

namespace ewald::tune {

/// No schedule of these tasks on these workers is shorter, even if copies and the runtime cost nothing. A task takes
/// its measured time on the kind of worker that ran it, and its predicted time on the other, if it may run there.
struct Bounds {
  double critical_path = 0;
  double work = 0;

  double larger() const { return std::max(critical_path, work); }
};
Bounds bounds_of(const cli::TimedRun& run, const Workers& workers);

/// The longest chain of dependent tasks, with the host's work at the joins between them.
struct CriticalPath {
  double seconds = 0;
  std::vector<std::size_t> nodes;  // From the end. Join i has the index tasks.size() + i.
};
CriticalPath critical_path_of(std::span<const TraceEvent> tasks, const Phases& phases);

/// Shares of a run's time.
struct Load {
  double idle = 0;  // Of the workers that were asked for, on average.
  double gpus = 0;
  double cores = 0;
  double busiest_link = 0;
  double submission = 0;  // The thread that builds the items and takes their results.
};
Load load_of(const cli::TimedRun& run, const Workers& workers);

/// The largest of the loads and the critical path, in words.
std::string limit_of(const cli::TimedRun& run, const Workers& workers);

std::vector<std::string> worker_lanes(const Workers& workers);

}  // namespace ewald::tune
