#include "runtime/engine/record/recorder.hpp"

#include <starpu.h>

#include <algorithm>
#include <atomic>

#include "runtime/engine/trace_limit.hpp"

namespace ewald {
namespace {

constexpr std::size_t max_uncollected_copies = 128;  // Each holds two CUDA events.

std::atomic<std::size_t> max_events = SIZE_MAX;

}  // namespace

void limit_trace(std::size_t events) { max_events = events; }

}  // namespace ewald

namespace ewald::detail {

std::string memory_name(unsigned node) {
  const char* const kind = starpu_node_get_kind(node) == STARPU_CUDA_RAM ? "gpu " : "host ";
  return kind + std::to_string(starpu_memory_node_get_devid(node));
}

Recorder::Recorder(bool trace) : tracing_(trace) {
  int cpus = 0;
  int gpus = 0;
  for (unsigned worker = 0; worker < starpu_worker_get_count(); ++worker) {
    const bool is_gpu = starpu_worker_get_type(static_cast<int>(worker)) == STARPU_CUDA_WORKER;
    worker_names_.push_back(is_gpu ? "cuda " + std::to_string(gpus++) : "cpu " + std::to_string(cpus++));
  }
  for (unsigned node = 0; node < starpu_memory_nodes_get_count(); ++node) memory_names_.push_back(memory_name(node));
}

Recorder::~Recorder() {
  for (auto& [copy, timer] : copies_under_way_) timer.take_seconds();
  StreamTimer::destroy_spare_events();
}

const std::string* Recorder::keep(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto found = names_.find(name);
  return found != names_.end() ? &*found : &*names_.emplace(name).first;
}

void Recorder::add_allocation(double seconds) {
  const std::lock_guard lock(mutex_);
  statistics_.allocation_seconds += seconds;
}

void Recorder::add_task(Task task) {
  const std::string& worker = worker_names_[task.worker];
  const std::lock_guard lock(mutex_);
  CodeletStatistics& codelet = statistics_.codelets[task.codelet];
  ++(worker.starts_with("cuda") ? codelet.cuda : codelet.cpu);
  codelet.seconds += task.seconds;
  statistics_.kernel_seconds += task.seconds;
  ++statistics_.tasks_by_worker[worker];
  if (tracing_) trace({worker, task.codelet, task.start, task.seconds, task.item, 0, std::move(task.submission)});
}

void Recorder::add_item(const ItemTimes& item) {
  if (!tracing_) return;
  const std::lock_guard lock(mutex_);
  if (statistics_.trace.size() < max_events) statistics_.items.push_back(item);
}

void Recorder::add_copy(const Copy& copy, double seconds) {
  const std::lock_guard lock(mutex_);
  count_bytes(copy);
  count_time(copy, seconds);
}

void Recorder::add_copy(const Copy& copy, StreamTimer timer) {
  const std::lock_guard lock(mutex_);
  count_bytes(copy);
  copies_under_way_.emplace_back(copy, timer);
  if (copies_under_way_.size() > max_uncollected_copies) collect_finished_copies();
}

Statistics Recorder::take() {
  const std::lock_guard lock(mutex_);
  collect_finished_copies();
  return std::exchange(statistics_, {});
}

void Recorder::count_bytes(const Copy& copy) {
  statistics_.bytes_moved += copy.bytes;
  statistics_.bytes_by_name[*copy.name] += copy.bytes;
}

void Recorder::count_time(const Copy& copy, double seconds) {
  (copy.to == STARPU_MAIN_RAM ? statistics_.copy_out_seconds : statistics_.copy_in_seconds) += seconds;
  if (!tracing_) return;
  trace({memory_names_[copy.from] + " to " + memory_names_[copy.to], *copy.name, copy.start, seconds, 0, copy.bytes});
}

void Recorder::collect_finished_copies() {
  for (; !copies_under_way_.empty() && copies_under_way_.front().second.done(); copies_under_way_.pop_front()) {
    count_time(copies_under_way_.front().first, copies_under_way_.front().second.take_seconds());
  }
}

/// The host knows when it queued work on a stream. The work started then, or when the work before it ended.
void Recorder::trace(TraceEvent event) {
  double& end = lane_ends_[event.lane];
  event.start = std::max(event.start, end);
  end = event.start + event.seconds;
  if (statistics_.trace.size() < max_events) statistics_.trace.push_back(std::move(event));
}

}  // namespace ewald::detail
