#include "drivers/report/timeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "drivers/report/charts.hpp"
#include "drivers/report/dependencies.hpp"
#include "drivers/report/text.hpp"

namespace ewald::report {
namespace {

#include "timeline.js.inc"

constexpr double microseconds = 1e6;

using Names = std::vector<std::string>;  // Sorted.
using JsonList = std::vector<std::string>;

bool is_task(const TraceEvent& event) { return event.item > 0; }

Names names_in(const std::vector<Timeline>& runs, bool of_tasks) {
  std::set<std::string> names;
  for (const Timeline& run : runs) {
    for (const TraceEvent& event : run.events) {
      if (is_task(event) == of_tasks) names.insert(event.name);
    }
  }
  return {names.begin(), names.end()};
}

std::string json_of(const JsonList& list) { return fmt::format("[{}]", fmt::join(list, ",")); }

std::string json_strings(Names texts) {
  for (std::string& text : texts) text = json_string(text);
  return json_of(texts);
}

/// The part of a run that is shown, on the events' clock.
struct Window {
  double start, end;

  /// An event of a lane: its start and length in µs, and then its details.
  std::string event(double from, double seconds, const std::string& details) const {
    return fmt::format("[{:.1f},{:.1f},{}]", microseconds * (from - start), microseconds * seconds, details);
  }
};

std::string lane(const char* kind, const std::string& name, const JsonList& events) {
  return fmt::format(
      "\n"
      R"({{"kind":"{}","name":{},"events":{}}})",
      kind, json_string(name), json_of(events));
}

/// The trace does not name threads, so items that were built at the same time go to further lanes.
JsonList submission_lanes(std::span<const ItemTimes> all, const Window& window) {
  std::vector<const ItemTimes*> items;
  for (const ItemTimes& item : all) {
    if (item.closed >= window.start && item.opened <= window.end) items.push_back(&item);
  }
  std::ranges::sort(items, {}, &ItemTimes::opened);
  std::vector<double> busy_until;
  std::vector<JsonList> events;
  for (const ItemTimes* item : items) {
    const auto is_free = [&](double until) { return until <= item->opened; };
    const std::size_t row = std::ranges::find_if(busy_until, is_free) - busy_until.begin();
    busy_until.resize(std::max(busy_until.size(), row + 1));
    events.resize(busy_until.size());
    busy_until[row] = item->closed;
    const std::string details = fmt::format("{},{:.1f}", item->item, microseconds * (item->blocked + item->waited));
    events[row].push_back(window.event(item->opened, item->closed - item->opened, details));
  }
  JsonList lanes;
  for (const JsonList& row : events) {
    lanes.push_back(lane("items", lanes.empty() ? "submitting" : fmt::format("submitting {}", lanes.size() + 1), row));
  }
  return lanes;
}

std::string ready_lane(std::span<const TraceEvent> events, const Window& window) {
  std::vector<TraceEvent> tasks;
  for (const TraceEvent& event : events) {
    if (is_task(event) && event.submission.time <= window.end) tasks.push_back(event);
  }
  std::ranges::sort(tasks, {}, [](const TraceEvent& task) { return task.submission.number; });
  JsonList spans;
  int peak = 0;
  for (const ReadyTasks& ready : ready_tasks(tasks)) {
    if (ready.start > window.end) break;
    spans.push_back(window.event(ready.start, ready.seconds, std::to_string(ready.count)));
    peak = std::max(peak, ready.count);
  }
  return lane("ready", fmt::format("ready (0 to {})", peak), spans);
}

std::string describe(const Timeline& run, const Names& codelets, const Names& buffers) {
  std::vector<const TraceEvent*> events;
  for (const TraceEvent& event : run.events) events.push_back(&event);
  std::ranges::sort(events, {}, &TraceEvent::start);
  const bool is_whole = events.size() <= max_timeline_events;
  events.resize(std::min(events.size(), max_timeline_events));
  const double start = run.seconds > 0 || events.empty() ? run.start : events.front()->start;
  Window window{start, start + (is_whole ? run.seconds : 0)};
  std::map<std::string, JsonList> by_lane;
  for (const std::string& name : run.lanes) by_lane[name];
  for (const TraceEvent* event : events) {
    const Names& names = is_task(*event) ? codelets : buffers;
    const auto name = std::ranges::lower_bound(names, event->name) - names.begin();
    by_lane[event->lane].push_back(
        window.event(event->start, event->seconds, fmt::format("{},{},{}", name, event->item, event->bytes)));
    window.end = std::max(window.end, event->start + event->seconds);
  }
  JsonList lanes = submission_lanes(run.items, window);
  if (!run.items.empty()) lanes.push_back(ready_lane(run.events, window));
  for (const auto& [name, own] : by_lane) lanes.push_back(lane("work", name, own));
  return fmt::format(R"({{"length":{:.1f},"left_out":{},"lanes":{}}})",
                     std::max(microseconds * (window.end - start), 1.0), run.events.size() - events.size(),
                     json_of(lanes));
}

}  // namespace

std::vector<std::string> codelets_in(const std::vector<Timeline>& runs) { return names_in(runs, true); }

Html timeline(const std::vector<Timeline>& runs) {
  if (runs.empty()) return {};
  const Names codelets = codelets_in(runs);
  const Names buffers = names_in(runs, false);
  Names colours;
  while (colours.size() < codelets.size()) colours.push_back(series_colour(colours.size()));
  std::string options;
  JsonList described;
  for (const Timeline& run : runs) {
    options += "<option>" + html_text(run.name) + "</option>";
    described.push_back(describe(run, codelets, buffers));
  }
  return {fmt::format(R"(<div class="timeline">
<div class="controls"><select aria-label="Run"{}>{}</select>
<button name="in">Zoom in</button><button name="out">Zoom out</button><button name="all">Show all</button>
<output></output></div>
<div class="plot"><div class="lanes"></div><canvas tabindex="0" aria-label="Timeline by worker"></canvas></div>
<div class="detail"></div><div class="legend"></div>
<noscript>The timeline needs JavaScript.</noscript>
<script type="application/json">{{"codelets":{},"colours":{},"buffers":{},"runs":{}}}</script>
<script>
{}</script>
</div>)",
                      runs.size() > 1 ? "" : " hidden", options, json_strings(codelets), json_strings(colours),
                      json_strings(buffers), json_of(described), timeline_js)};
}

}  // namespace ewald::report
