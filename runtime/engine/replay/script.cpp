#include "runtime/engine/replay/script.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "codelets/core/error.hpp"

namespace ewald::replay {
namespace {

ScriptedTask place(const TraceEvent& task, const Workers& recorded, const Node& node, const Workers& workers) {
  const Submission& known = task.submission;
  const bool ran_on_gpu = task.lane.starts_with("cuda");
  double bytes = 0;
  for (const BufferUse& buffer : known.buffers) bytes += static_cast<double>(buffer.bytes);
  // Where the recording had both kinds of worker, the engine's choice between them stands.
  const bool is_free = recorded.cpu == 0 || recorded.cuda == 0 || workers.cpu == 0;
  const bool on_cuda = workers.cuda > 0 && !known.host_only && (is_free || known.may_use_cuda);
  const bool fits = bytes <= usable_share_of_gpu * node.gpu_bytes;
  if (on_cuda && !fits && workers.cpu == 0) {
    throw InputError(fmt::format("{} needs {:.0f} MiB at once, which is more than the node's GPUs have", task.name,
                                 bytes / (1 << 20)));
  }
  return {.recorded = &task,
          .on_cpu = !on_cuda || !fits || (workers.cpu > 0 && (is_free || known.may_use_cpu)),
          .on_cuda = on_cuda && fits,
          .cpu_seconds = (ran_on_gpu ? known.predicted_cpu : task.seconds) / node.core_speed,
          .cuda_seconds = (ran_on_gpu ? task.seconds : known.predicted_cuda) / node.gpu_speed};
}

std::vector<ScriptedItem> in_recorded_order(const Recording& recording, const Node& node, const Workers& workers) {
  std::map<std::uint64_t, std::vector<const TraceEvent*>> tasks_of_item;
  for (const TraceEvent& task : recording.tasks) tasks_of_item[task.item].push_back(&task);
  double clock = recording.start;
  const auto work_until = [&](double time, double waiting) {
    const double seconds = std::max(0.0, time - clock - waiting);
    clock = std::max(clock, time);
    return seconds / node.core_speed;
  };
  std::vector<ScriptedItem> items;
  for (const ItemTimes& recorded : recording.items) {
    ScriptedItem item{&recorded, {}, work_until(recorded.opened, recorded.blocked + recorded.waited)};
    for (const TraceEvent* task : tasks_of_item[recorded.item]) {
      item.tasks.push_back(place(*task, recording.workers, node, workers));
      item.tasks.back().submission_seconds = work_until(task->submission.time, 0);
    }
    item.closing_seconds = work_until(recorded.closed, 0);
    items.push_back(std::move(item));
  }
  return items;
}

/// Outside a stream, the thread waits where it waited. In one, it takes results whenever they are there, so that only
/// a unit waits, and only for what feeds it: the reads of its frames. Returns those feeders.
std::set<std::uint64_t> assign_waits(std::vector<ScriptedItem>& items) {
  std::set<std::uint64_t> others, feeders;
  const bool is_stream = std::ranges::any_of(items, [](const ScriptedItem& item) { return item.recorded->in_series; });
  std::vector<std::uint64_t> pending;
  for (ScriptedItem& item : items) {
    for (const std::uint64_t awaited : item.recorded->awaited) {
      if (others.contains(awaited)) pending.push_back(awaited);
    }
    if (item.recorded->in_series) feeders.insert(pending.begin(), pending.end());
    if (item.recorded->in_series || !is_stream) item.awaited = std::exchange(pending, {});
    if (!item.recorded->in_series) others.insert(item.recorded->item);
  }
  return feeders;
}

/// A stream reads ahead by a frame for each core and a batch for each GPU.
std::vector<ScriptedItem> read_further_ahead(std::vector<ScriptedItem> items, const std::set<std::uint64_t>& feeders,
                                             std::size_t further) {
  std::vector<ScriptedItem*> reads;
  for (ScriptedItem& item : items) {
    if (feeders.contains(item.recorded->item)) reads.push_back(&item);
  }
  std::vector<ScriptedItem> ordered;
  std::size_t due = 0, started = 0;
  for (ScriptedItem& item : items) {
    if (!feeders.contains(item.recorded->item)) {
      ordered.push_back(std::move(item));
      continue;
    }
    ++due;
    while (started < std::min(due + further, reads.size())) ordered.push_back(std::move(*reads[started++]));
  }
  return ordered;
}

}  // namespace

bool ScriptedItem::may_use_gpu() const { return std::ranges::any_of(tasks, &ScriptedTask::on_cuda); }

Script make_script(const Recording& recording, const Node& node, const Workers& workers) {
  std::vector<ScriptedItem> items = in_recorded_order(recording, node, workers);
  const std::set<std::uint64_t> feeders = assign_waits(items);
  const int more_cores = workers.cpu + workers.host_only - recording.workers.cpu - recording.workers.host_only;
  std::size_t batch = 0;
  for (const ScriptedItem& item : items) batch = std::max(batch, item.awaited.size());
  const int further = more_cores + static_cast<int>(batch) * (workers.cuda - recording.workers.cuda);
  double last_end = recording.start;
  for (const ItemTimes& item : recording.items) last_end = std::max(last_end, item.ended);
  return {read_further_ahead(std::move(items), feeders, std::max(0, further)),
          std::max(0.0, recording.start + recording.seconds - last_end) / node.core_speed};
}

}  // namespace ewald::replay
