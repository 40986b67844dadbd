#include "drivers/report/timeline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "drivers/report/text.hpp"

namespace ewald::report {
namespace {

#include "timeline.js.inc"

/// Numbers for names, shared by the runs so that a codelet keeps its colour.
class Names {
 public:
  std::size_t number_of(const std::string& name) {
    const auto [entry, is_new] = numbers_.try_emplace(name, numbers_.size());
    if (is_new) json_ += (json_.empty() ? "" : ",") + json_string(name);
    return entry->second;
  }
  const std::string& json() const { return json_; }

 private:
  std::map<std::string, std::size_t> numbers_;
  std::string json_;
};

/// Each event is [start, length, name, item, bytes], with times in µs.
std::string describe(const Timeline& run, Names& codelets, Names& buffers) {
  std::vector<const TraceEvent*> events;
  for (const TraceEvent& event : run.events) events.push_back(&event);
  std::ranges::sort(events, {}, &TraceEvent::start);
  const bool is_whole = events.size() <= most_timeline_events;
  events.resize(std::min(events.size(), most_timeline_events));
  const double start = run.seconds > 0 || events.empty() ? run.start : events.front()->start;
  double seconds = is_whole ? run.seconds : 0;
  std::map<std::string, std::string> lanes;
  for (const std::string& lane : run.lanes) lanes[lane];
  for (const TraceEvent* event : events) {
    std::string& lane = lanes[event->lane];
    lane += fmt::format("{}[{:.1f},{:.1f},{},{},{}]", lane.empty() ? "" : ",", 1e6 * (event->start - start),
                        1e6 * event->seconds, (event->item > 0 ? codelets : buffers).number_of(event->name),
                        event->item, event->bytes);
    seconds = std::max(seconds, event->start + event->seconds - start);
  }
  std::string json;
  for (const auto& [name, lane] : lanes) {
    json += fmt::format(R"({}{{"name":{},"events":[{}]}})", json.empty() ? "" : ",\n", json_string(name), lane);
  }
  return fmt::format(R"({{"length":{:.1f},"left_out":{},"lanes":[{}]}})", std::max(1e6 * seconds, 1.0),
                     run.events.size() - events.size(), json);
}

}  // namespace

Html timeline(const std::vector<Timeline>& runs) {
  if (runs.empty()) return {};
  Names codelets, buffers;
  std::string options, json;
  for (const Timeline& run : runs) {
    options += "<option>" + html_text(run.name) + "</option>";
    json += (json.empty() ? "" : ",\n") + describe(run, codelets, buffers);
  }
  return {fmt::format(R"(<div class="timeline">
<div class="controls"><select aria-label="Run"{}>{}</select>
<button name="in">Zoom in</button><button name="out">Zoom out</button><button name="all">Show all</button>
<output></output></div>
<div class="plot"><div class="lanes"></div><canvas tabindex="0" aria-label="Timeline by worker"></canvas></div>
<div class="detail"></div><div class="legend"></div>
<noscript>The timeline needs JavaScript.</noscript>
<script type="application/json">{{"codelets":[{}],"buffers":[{}],"runs":[{}]}}</script>
<script>
{}</script>
</div>)",
                      runs.size() > 1 ? "" : " hidden", options, codelets.json(), buffers.json(), json, timeline_js)};
}

}  // namespace ewald::report
