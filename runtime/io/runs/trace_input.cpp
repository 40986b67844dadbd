#include "runtime/io/runs/trace_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "codelets/core/error.hpp"
#include "runtime/io/compressed_file.hpp"

namespace ewald::io {
namespace {

using Json = nlohmann::json;

constexpr std::size_t max_bytes = std::size_t{4} << 30;

double amount(const Json& object, const char* key, double most = 1e15) {
  const Json& value = object.at(key);
  if (value.is_number() && value.get<double>() >= 0 && value.get<double>() <= most) return value.get<double>();
  throw InputError(fmt::format("{} must be a number from 0 to {:g}", key, most));
}

std::uint64_t count(const Json& object, const char* key, double most = 1e15) {
  return static_cast<std::uint64_t>(amount(object, key, most));
}

BufferUse read_buffer(const Json& buffer) {
  const std::string accesses[] = {"read", "write", "update", "scratch"};
  const auto* const access = std::ranges::find(accesses, buffer.at("access").get<std::string>());
  if (access == std::end(accesses)) throw InputError("access must be read, write, update or scratch");
  return {count(buffer, "id"),  buffer.at("name"),  count(buffer, "bytes"), static_cast<Access>(access - accesses),
          buffer.at("on_host"), buffer.at("output")};
}

Submission read_submission(const Json& details) {
  Submission known{count(details, "task"), amount(details, "submitted"), amount(details, "predicted_cpu"),
                   amount(details, "predicted_cuda")};
  for (const Json& kind : details.at("may_run_on")) {
    if (kind == "cuda") {
      known.may_use_cuda = true;
    } else {
      known.may_use_cpu = true;
    }
  }
  known.host_only = details.at("host_only");
  known.priority = details.at("priority");
  if (details.contains("owner")) known.owner = count(details, "owner");
  for (const Json& buffer : details.at("buffers")) known.buffers.push_back(read_buffer(buffer));
  return known;
}

ItemTimes read_item(const Json& details) {
  ItemTimes item{count(details, "item"), amount(details, "waited"), amount(details, "opened"),
                 amount(details, "closed"), amount(details, "ended")};
  item.blocked = amount(details, "blocked");
  item.in_series = details.at("in_series");
  for (const Json& awaited : details.at("awaited")) item.awaited.push_back(awaited);
  return item;
}

class Reader {
 public:
  Report read(const std::string& text) {
    // Each event is converted and dropped as it is parsed, since a whole tree would take twenty times the file.
    bool in_events = false;
    const Json head = Json::parse(text, [&](int depth, Json::parse_event_t step, Json& parsed) {
      if (depth > 8) throw InputError("this is no trace of Ewald's");
      if (depth == 1 && step == Json::parse_event_t::key) in_events = parsed == "traceEvents";
      if (!in_events || depth != 2 || step != Json::parse_event_t::object_end) return true;
      add(parsed);
      return false;
    });
    place_.clear();
    if (!head.contains("traceEvents") || !head.contains("runs") || head.value("version", Json()) != 1) {
      throw InputError("this is no trace of version 1, as a driver's --trace writes it");
    }
    const auto workers = [](const Json& object, const char* key) { return static_cast<int>(count(object, key, 4096)); };
    Report report{
        head.at("program"),
        head.at("policy"),
        {workers(head.at("workers"), "cpu"), workers(head.at("workers"), "cuda"), workers(head, "host_only_workers")},
        count(head, "items_in_flight")};
    for (const Json& run : head.at("runs")) report.runs.push_back({amount(run, "seconds"), {}, amount(run, "start")});
    if (report.runs.empty()) throw InputError("it holds no run");
    distribute(report.runs);
    return report;
  }

  const std::string& place() const { return place_; }

 private:
  void add(const Json& json) {
    place_ = fmt::format("event {}: ", ++seen_);
    const std::string kind = json.value("cat", "");
    if (json.value("name", "") == "thread_name") lanes_[count(json, "tid")] = json.at("args").at("name");
    if (kind == "item") items_.push_back(read_item(json.at("args")));
    if (kind != "task" && kind != "copy") return;
    TraceEvent event{lanes_[count(json, "tid")], json.at("name"), 1e-6 * amount(json, "ts"),
                     1e-6 * amount(json, "dur")};
    if (kind == "task") {
      event.item = std::max<std::uint64_t>(count(json.at("args"), "item"), 1);
      event.submission = read_submission(json.at("args"));
    } else {
      event.bytes = count(json.at("args"), "bytes");
    }
    events_.push_back(std::move(event));
  }

  void distribute(std::vector<TimedRun>& runs) {
    Statistics before_the_first;
    const auto run_at = [&](double time) -> Statistics& {
      const auto next = std::ranges::upper_bound(runs, time, {}, &TimedRun::start);
      return next == runs.begin() ? before_the_first : std::prev(next)->statistics;
    };
    // A copy's number is 0, which wraps round to the end.
    std::ranges::stable_sort(events_, {}, [](const TraceEvent& event) { return event.submission.number - 1; });
    for (TraceEvent& event : events_) {
      Statistics& run = run_at(is_task(event) ? event.submission.time : event.start);
      run.bytes_moved += event.bytes;
      run.trace.push_back(std::move(event));
    }
    std::ranges::sort(items_, {}, [](const ItemTimes& item) { return std::pair(item.opened, item.item); });
    for (ItemTimes& item : items_) run_at(item.opened).items.push_back(std::move(item));
  }

  std::size_t seen_ = 0;
  std::string place_;
  std::map<std::uint64_t, std::string> lanes_;
  std::vector<TraceEvent> events_;
  std::vector<ItemTimes> items_;
};

}  // namespace

Report read_trace(const std::filesystem::path& file) {
  const std::string text = io::read_decompressed(file, max_bytes);
  Reader reader;
  const auto refusal = [&](const std::string& cause) { return InputError(file.string() + ": " + cause); };
  try {
    return reader.read(text);
  } catch (const Json::parse_error& error) {
    throw refusal(fmt::format("this is no whole JSON trace; it breaks off at byte {}", error.byte));
  } catch (const Json::exception& error) {
    throw refusal(reader.place() + (std::strchr(error.what(), ' ') + 1));
  } catch (const InputError& error) {
    throw refusal(reader.place() + error.what());
  }
}

std::size_t typical_run(const Report& report, std::size_t warm_up) {
  const std::size_t first = std::min(warm_up, report.runs.size() - 1);
  std::vector<std::size_t> runs(report.runs.size() - first);
  std::iota(runs.begin(), runs.end(), first);
  std::ranges::stable_sort(runs, {}, [&](std::size_t run) { return report.runs[run].seconds; });
  return runs[runs.size() / 2];
}

}  // namespace ewald::io
