#include "drivers/report/dependencies.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>

namespace ewald::report {

std::vector<Dependency> dependencies_of(std::span<const TraceEvent> tasks) {
  struct History {
    std::optional<std::size_t> writer;
    std::vector<std::size_t> readers;  // Since that write.
  };
  std::unordered_map<std::uint64_t, History> histories;
  std::vector<Dependency> dependencies;
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    for (const BufferUse& buffer : tasks[task].submission.buffers) {
      if (buffer.access == Access::scratch) continue;
      History& history = histories[buffer.id];
      const auto follow = [&](std::size_t earlier, bool carries_data) {
        if (earlier != task) dependencies.push_back({earlier, task, &buffer, carries_data});
      };
      if (history.writer) follow(*history.writer, buffer.access != Access::write);
      if (buffer.access == Access::read) {
        history.readers.push_back(task);
        continue;
      }
      for (const std::size_t reader : history.readers) follow(reader, false);
      history = {task, {}};
    }
  }
  return dependencies;
}

std::vector<ReadyTasks> ready_tasks(std::span<const TraceEvent> tasks) {
  std::vector<double> ready_at(tasks.size());
  std::ranges::transform(tasks, ready_at.begin(), [](const TraceEvent& task) { return task.submission.time; });
  for (const Dependency& dependency : dependencies_of(tasks)) {
    const TraceEvent& predecessor = tasks[dependency.from];
    ready_at[dependency.to] = std::max(ready_at[dependency.to], predecessor.start + predecessor.seconds);
  }
  std::map<double, int> changes;
  for (std::size_t task = 0; task < tasks.size(); ++task) {
    if (ready_at[task] >= tasks[task].start) continue;
    ++changes[ready_at[task]];
    --changes[tasks[task].start];
  }
  std::vector<ReadyTasks> spans;
  double since = 0;
  int count = 0;
  for (const auto& [time, change] : changes) {
    if (count > 0) spans.push_back({since, time - since, count});
    since = time;
    count += change;
  }
  return spans;
}

}  // namespace ewald::report
