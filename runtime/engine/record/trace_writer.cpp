#include "runtime/engine/record/trace_writer.hpp"

#include <nlohmann/json.hpp>

namespace ewald {
namespace {

using Json = nlohmann::ordered_json;

std::string text_of(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json describe(const TraceEvent& task) {
  constexpr const char* accesses[] = {"read", "write", "update", "scratch"};
  const Submission& known = task.submission;
  Json kinds = Json::array();
  Json buffers = Json::array();
  if (known.may_use_cpu) kinds.push_back("cpu");
  if (known.may_use_cuda) kinds.push_back("cuda");
  for (const BufferUse& buffer : known.buffers) {
    buffers.push_back({{"id", buffer.id},
                       {"name", buffer.name},
                       {"bytes", buffer.bytes},
                       {"access", accesses[static_cast<int>(buffer.access)]},
                       {"on_host", buffer.on_host},
                       {"output", buffer.output}});
  }
  Json details{{"task", known.number},
               {"item", task.item},
               {"submitted", known.time},
               {"predicted", task.lane.starts_with("cuda") ? known.predicted_cuda : known.predicted_cpu},
               {"predicted_cpu", known.predicted_cpu},
               {"predicted_cuda", known.predicted_cuda},
               {"may_run_on", kinds},
               {"host_only", known.host_only},
               {"priority", known.priority},
               {"buffers", buffers}};
  if (known.owner) details["owner"] = *known.owner;
  return details;
}

Json describe(const ItemTimes& item) {
  return {{"item", item.item},   {"waited", item.waited},       {"opened", item.opened},   {"closed", item.closed},
          {"ended", item.ended}, {"in_series", item.in_series}, {"blocked", item.blocked}, {"awaited", item.awaited}};
}

}  // namespace

void write_trace_events(std::ostream& out, const TraceHeader& header, std::span<const TracedRun> runs) {
  std::map<std::string, int> lanes{{"submission", 0}};
  Json times = Json::array();
  for (const TracedRun& run : runs) {
    times.push_back({{"start", run.start}, {"seconds", run.seconds}});
    for (const TraceEvent& event : run.statistics->trace) lanes[event.lane];
  }
  const auto label = [](const char* kind, int lane, const std::string& name) {
    return text_of({{"ph", "M"}, {"name", kind}, {"pid", 1}, {"tid", lane}, {"args", {{"name", name}}}});
  };
  const auto write = [&](const char* kind, const TraceEvent& event, const Json& details) {
    out << ",\n"
        << text_of({{"ph", "X"},
                    {"cat", kind},
                    {"name", event.name},
                    {"pid", 1},
                    {"tid", lanes[event.lane]},
                    {"ts", 1e6 * event.start},
                    {"dur", 1e6 * event.seconds},
                    {"args", details}});
  };
  std::string head = text_of({{"version", 1},
                              {"program", header.program},
                              {"policy", header.policy},
                              {"workers", {{"cpu", header.workers.cpu}, {"cuda", header.workers.cuda}}},
                              {"host_only_workers", header.workers.host_only},
                              {"items_in_flight", header.most_items_running},
                              {"runs", times}});
  head.pop_back();  // The events are written one by one, since there may be millions.
  out << head << ",\"traceEvents\":[\n" << label("process_name", 0, header.program);
  int numbered = 0;
  for (auto& [name, lane] : lanes) out << ",\n" << label("thread_name", lane = ++numbered, name);
  for (const TracedRun& run : runs) {
    for (const TraceEvent& event : run.statistics->trace) {
      const bool is_task = event.item > 0;
      write(is_task ? "task" : "copy", event, is_task ? describe(event) : Json{{"bytes", event.bytes}});
    }
    for (const ItemTimes& item : run.statistics->items) {
      write("item", {"submission", "item", item.opened, item.closed - item.opened}, describe(item));
    }
  }
  out << "\n]}\n";
}

}  // namespace ewald
