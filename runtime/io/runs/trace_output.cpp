#include "runtime/engine/record/trace_writer.hpp"
#include "runtime/io/runs/trace_file.hpp"

namespace ewald::io {

void write_trace(std::ostream& out, const Report& report) {
  std::vector<TracedRun> runs;
  runs.reserve(report.runs.size());
  for (const TimedRun& run : report.runs) runs.push_back({run.start, run.seconds, &run.statistics});
  write_trace_events(out, {report.program, report.policy, report.workers, report.most_items_running}, runs);
}

}  // namespace ewald::io
