#include "runtime/engine/replay/script.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "codelets/core/error.hpp"
#include "runtime/engine/feeders.hpp"
#include "runtime/engine/stream/window.hpp"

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
    clock = recorded.opened;  // Items that several threads built may overlap.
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
/// a unit waits, and only for what feeds it: the reads of its frames. Returns those reads.
std::set<std::uint64_t> assign_waits(std::vector<ScriptedItem>& items) {
  std::set<std::uint64_t> others, reads;
  const bool is_stream = std::ranges::any_of(items, [](const ScriptedItem& item) { return item.recorded->in_series; });
  std::vector<std::uint64_t> pending;
  for (ScriptedItem& item : items) {
    for (const std::uint64_t awaited : item.recorded->awaited) {
      if (others.erase(awaited) > 0) pending.push_back(awaited);
    }
    if (item.recorded->in_series) reads.insert(pending.begin(), pending.end());
    if (item.recorded->in_series || !is_stream) item.awaited = std::exchange(pending, {});
    if (!item.recorded->in_series) others.insert(item.recorded->item);
  }
  return reads;
}

/// The most reads that were under way beyond those of the unit being submitted.
int recorded_lead(const std::vector<ScriptedItem>& items, const std::set<std::uint64_t>& reads) {
  int lead = 0, most = 0;
  for (const ScriptedItem& item : items) {
    lead += (reads.contains(item.recorded->item) ? 1 : 0) - static_cast<int>(item.awaited.size());
    if (item.recorded->in_series) most = std::max(most, lead);
  }
  return most;
}

std::size_t turns_of(const std::vector<ScriptedItem>& items) {
  return std::ranges::count_if(items, [](const ScriptedItem& item) { return item.recorded->in_series; });
}

/// Deals out the units of a stream in turn, each with its reads. What belongs to no unit goes to the first share.
std::vector<std::vector<ScriptedItem>> deal(std::vector<ScriptedItem> items, std::size_t count) {
  std::map<std::uint64_t, std::size_t> owners;
  std::size_t turn = 0;
  for (const ScriptedItem& item : items) {
    if (!item.recorded->in_series) continue;
    const std::size_t owner = owners[item.recorded->item] = turn++ % count;
    for (const std::uint64_t read : item.awaited) owners[read] = owner;
  }
  std::vector<std::vector<ScriptedItem>> shares(count);
  for (ScriptedItem& item : items) shares[owners[item.recorded->item]].push_back(std::move(item));
  return shares;
}

std::vector<ScriptedItem> read_ahead(std::vector<ScriptedItem> items, const std::set<std::uint64_t>& reads,
                                     std::size_t lead) {
  const auto is_no_read = [&](const ScriptedItem& item) { return !reads.contains(item.recorded->item); };
  const auto first_read = std::stable_partition(items.begin(), items.end(), is_no_read);
  std::vector<ScriptedItem> ordered;
  auto next = first_read;
  std::size_t due = lead;
  for (auto item = items.begin(); item != first_read; ++item) {
    if (item->recorded->in_series) {
      for (due += item->awaited.size(); due > 0 && next != items.end(); --due) ordered.push_back(std::move(*next++));
    }
    ordered.push_back(std::move(*item));
  }
  return ordered;
}

}  // namespace

Script make_script(const Recording& recording, const Node& node, const Workers& workers) {
  std::vector<ScriptedItem> items = in_recorded_order(recording, node, workers);
  const std::set<std::uint64_t> reads = assign_waits(items);
  Script script;
  const auto is_for_cores = [&](const ScriptedTask& task) {
    return workers.cuda == 0 || (task.on_cpu && !task.recorded->submission.host_only);
  };
  for (const ScriptedItem& item : items) {
    script.batch = std::max(script.batch, item.awaited.size());
    if (item.recorded->in_series && std::ranges::any_of(item.tasks, is_for_cores)) script.cores_take_part = true;
  }
  if (recording.ranks > 1 && turns_of(items) < recording.ranks) {
    throw InputError("the recording has no stream of shots or frames for so many ranks");
  }
  // A stream reads ahead by a frame for each core and a batch for each GPU.
  const auto lead_with = [&](const Workers& own) {
    return own.cpu + own.host_only + static_cast<int>(script.batch) * own.cuda;
  };
  const int further = recorded_lead(items, reads) - lead_with(recording.workers);
  items = std::move(deal(std::move(items), recording.ranks)[recording.rank]);
  const std::size_t feeders = feeders_for(workers, turns_of(items));
  const int lead = std::max(1, lead_with(detail::part_of(workers, feeders)) + further);
  for (std::vector<ScriptedItem>& share : deal(std::move(items), feeders)) {
    script.threads.push_back(read_ahead(std::move(share), reads, lead));
  }
  double last_end = recording.start;
  for (const ItemTimes& item : recording.items) last_end = std::max(last_end, item.ended);
  script.seconds_after = std::max(0.0, recording.start + recording.seconds - last_end) / node.core_speed;
  return script;
}

}  // namespace ewald::replay
