#include "drivers/tune/analysis.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <unordered_map>

#include "drivers/report/dependencies.hpp"
#include "runtime/engine/feeders.hpp"
#include "runtime/io/runs/trace_file.hpp"

namespace ewald::tune {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

struct Times {
  double cpu, cuda;
};

Times times_of(const TraceEvent& task) {
  const Submission& known = task.submission;
  if (io::ran_on_gpu(task)) return {known.may_use_cpu ? known.predicted_cpu : never, task.seconds};
  return {task.seconds, known.may_use_cuda ? known.predicted_cuda : never};
}

/// Tasks may be cut here. The best split then gives the cores those tasks that gain least from a GPU.
double work_bound(std::span<const TraceEvent> tasks, const Workers& workers) {
  const double cores = std::max(1, workers.cpu + workers.host_only), gpus = std::max(1, workers.cuda);
  double on_cores = 0, on_gpus = 0;
  std::vector<Times> movable;
  for (const TraceEvent& task : tasks) {
    const Times times = times_of(task);
    if (times.cpu == 0 || times.cuda == 0) continue;
    if (times.cuda == never) {
      on_cores += times.cpu / cores;
      continue;
    }
    on_gpus += times.cuda / gpus;
    if (times.cpu != never) movable.push_back({times.cpu / cores, times.cuda / gpus});
  }
  std::ranges::sort(movable, {}, [](const Times& times) { return times.cpu / times.cuda; });
  for (const Times& times : movable) {
    const double moved = std::clamp((on_gpus - on_cores) / (times.cpu + times.cuda), 0.0, 1.0);
    on_cores += moved * times.cpu;
    on_gpus -= moved * times.cuda;
  }
  return std::max(on_cores, on_gpus);
}

/// The mean, where a stream has a thread for each GPU.
double submission_seconds(const cli::TimedRun& run, const Workers& workers) {
  const std::size_t threads = feeders_for(workers, std::ranges::count_if(run.statistics.items, &ItemTimes::in_series));
  double waiting = 0, end = run.start, last_end = run.start;
  for (const ItemTimes& item : run.statistics.items) {
    const double since = threads > 1 ? run.start : end;
    waiting += std::clamp(item.blocked + item.waited, 0.0, std::max(0.0, item.opened - since)) / threads;
    end = std::max(end, item.closed);
    last_end = std::max(last_end, item.ended);
  }
  return end - run.start - waiting + std::max(0.0, run.start + run.seconds - last_end);
}

}  // namespace

CriticalPath critical_path_of(std::span<const TraceEvent> tasks, const Phases& phases) {
  if (tasks.empty()) return {};
  const std::size_t none = tasks.size() + phases.joins.size();
  std::vector<double> ends(none);
  std::vector<std::size_t> before(none, none);
  const auto follow = [&](std::size_t node, std::size_t earlier) {
    if (ends[earlier] <= ends[node]) return;
    ends[node] = ends[earlier];
    before[node] = earlier;
  };
  const std::vector<report::Dependency> dependencies = report::dependencies_of(tasks);
  auto next = dependencies.begin();
  std::unordered_map<std::uint64_t, std::size_t> last_of_item;
  std::size_t joined = 0;
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    const std::size_t phase = phases.of(tasks[task]);
    for (; joined < phase; ++joined) {
      const std::size_t join = tasks.size() + joined;
      if (joined > 0) follow(join, join - 1);
      for (const std::uint64_t item : phases.joins[joined].awaited) {
        if (last_of_item.contains(item)) follow(join, last_of_item[item]);
      }
      ends[join] += phases.joins[joined].host_seconds;
    }
    if (phase > 0) follow(task, tasks.size() + phase - 1);
    for (; next != dependencies.end() && next->to == task; ++next) follow(task, next->from);
    const Times times = times_of(tasks[task]);
    ends[task] += std::min(times.cpu, times.cuda);
    std::size_t& last = last_of_item.try_emplace(tasks[task].item, task).first->second;
    if (ends[task] > ends[last]) last = task;
  }
  const auto last = std::ranges::max_element(ends);
  CriticalPath path{*last};
  for (std::size_t node = last - ends.begin(); node != none; node = before[node]) path.nodes.push_back(node);
  return path;
}

Bounds bounds_of(const cli::TimedRun& run, const Workers& workers) {
  const std::span<const TraceEvent> tasks = io::tasks_of(run);
  return {critical_path_of(tasks, phases_of(tasks, run.statistics.items)).seconds, work_bound(tasks, workers)};
}

Load load_of(const cli::TimedRun& run, const Workers& workers) {
  if (!(run.seconds > 0)) return {};
  double on_cores = 0, on_gpus = 0;
  std::map<std::string, double> links;
  for (const TraceEvent& event : run.statistics.trace) {
    const double share = event.seconds / run.seconds;
    if (!io::is_task(event)) {
      links[event.lane] += share;
    } else if (io::ran_on_gpu(event)) {
      on_gpus += share;
    } else {
      on_cores += share;
    }
  }
  const double busy = (on_gpus + (workers.cpu > 0 ? on_cores : 0)) / std::max(1, workers.cpu + workers.cuda);
  Load load{.idle = std::max(0.0, 1 - busy),
            .gpus = on_gpus / std::max(1, workers.cuda),
            .cores = on_cores / std::max(1, workers.cpu + workers.host_only),
            .submission = submission_seconds(run, workers) / run.seconds};
  for (const auto& [link, share] : links) load.busiest_link = std::max(load.busiest_link, share);
  return load;
}

std::string limit_of(const cli::TimedRun& run, const Workers& workers) {
  const Load load = load_of(run, workers);
  const std::pair<double, const char*> limits[] = {
      {load.gpus, "GPU kernels"},
      {load.cores, "work on cores"},
      {load.busiest_link, "a link"},
      {load.submission, "submission"},
      {bounds_of(run, workers).critical_path / run.seconds, "critical path"}};
  return std::ranges::max_element(limits, {}, &std::pair<double, const char*>::first)->second;
}

std::vector<std::string> worker_lanes(const Workers& workers) {
  std::vector<std::string> lanes;
  lanes.reserve(workers.cpu + workers.cuda);
  for (int i = 0; i < workers.cpu; ++i) lanes.push_back("cpu " + std::to_string(i));
  for (int i = 0; i < workers.cuda; ++i) lanes.push_back("cuda " + std::to_string(i));
  return lanes;
}

}  // namespace ewald::tune
