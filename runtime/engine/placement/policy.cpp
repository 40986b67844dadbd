// The tree: one router, below it a queue for each memory, and below each queue the workers of that memory.
#include "runtime/engine/placement/policy.hpp"

#include <starpu.h>
#include <starpu_sched_component.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <tuple>
#include <vector>

#include "runtime/engine/placement/side.hpp"

namespace ewald::detail {
namespace {

using Component = starpu_sched_component;

/// Data that only another device holds cost more than their copy: their item's later tasks must follow, or copy again.
constexpr double cost_of_leaving = 4;
constexpr int candidates_for_gpu = 16;
/// In µs. While a GPU runs such a task, its driver has time to launch the next.
constexpr double long_task = 100;
constexpr double longest_wait_for_peer = 2000;  // In µs.
/// In µs. Idle workers poll, and looking into another queue takes its lock.
constexpr double between_looks = 50;

template <class Visit>
void for_each_buffer(starpu_task* task, const Visit& visit) {
  for (unsigned i = 0; i < STARPU_TASK_GET_NBUFFERS(task); ++i) {
    visit(STARPU_TASK_GET_HANDLE(task, i), STARPU_TASK_GET_MODE(task, i));
  }
}

bool is_valid_on(starpu_data_handle_t handle, unsigned node) {
  int valid = 0;
  starpu_data_query_status(handle, static_cast<int>(node), nullptr, &valid, nullptr);
  return valid != 0;
}

bool has_arrived(starpu_task* task, unsigned node) {
  bool arrived = true;
  for_each_buffer(task, [&](starpu_data_handle_t handle, starpu_data_access_mode mode) {
    arrived = arrived && ((mode & STARPU_R) == 0 || is_valid_on(handle, node));
  });
  return arrived;
}

bool is_half_full(unsigned node) {
  const starpu_ssize_t total = starpu_memory_get_total(node);
  return total > 0 && starpu_memory_get_available(node) < total / 2;
}

/// Whether all that the task lacks is being prefetched into ample room, and some of it is an intermediate result.
bool waits_for_peer(starpu_task* task, unsigned node) {
  bool is_coming = !is_half_full(node), is_result = false;
  for_each_buffer(task, [&](starpu_data_handle_t handle, starpu_data_access_mode mode) {
    if ((mode & STARPU_R) == 0 || is_valid_on(handle, node)) return;
    is_coming = is_coming && starpu_data_is_on_node(handle, node) != 0;
    is_result = is_result || starpu_data_get_home_node(handle) < 0;
  });
  return is_coming && is_result && starpu_cuda_worker_get_count() > 1;
}

/// A prefetch keeps its source from being evicted until it has room itself. Two full GPUs would wait for each other.
bool may_prefetch(starpu_task* task) {
  bool is_safe = true;
  for_each_buffer(task, [&](starpu_data_handle_t handle, starpu_data_access_mode mode) {
    if ((mode & STARPU_R) == 0 || is_valid_on(handle, STARPU_MAIN_RAM)) return;
    for (unsigned node = 1; node < starpu_memory_nodes_get_count(); ++node) {
      if (is_half_full(node) && is_valid_on(handle, node)) is_safe = false;
    }
  });
  return is_safe;
}

/// Whether the task consumes more bytes of intermediate results than it makes.
bool frees_memory(starpu_task* task) {
  double balance = 0;
  for_each_buffer(task, [&](starpu_data_handle_t handle, starpu_data_access_mode mode) {
    if (starpu_data_get_home_node(handle) >= 0) return;
    const auto bytes = static_cast<double>(starpu_data_get_size(handle));
    balance += mode == STARPU_R ? bytes : mode == STARPU_W ? -bytes : 0;
  });
  return balance > 0;
}

/// StarPU's own kind of mutex, which also works in its simulations.
class Mutex {
 public:
  Mutex() { starpu_pthread_mutex_init(&mutex_, nullptr); }
  ~Mutex() { starpu_pthread_mutex_destroy(&mutex_); }
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;

  [[nodiscard]] auto hold() {
    starpu_worker_relax_on();
    starpu_pthread_mutex_lock(&mutex_);
    starpu_worker_relax_off();
    return std::unique_ptr<starpu_pthread_mutex_t, Unlock>(&mutex_);
  }

 private:
  struct Unlock {
    void operator()(starpu_pthread_mutex_t* mutex) const { starpu_pthread_mutex_unlock(mutex); }
  };
  starpu_pthread_mutex_t mutex_{};
};

/// The ready tasks of one memory. Its workers share them, so that no task waits behind a busy core. Times are in µs.
class Queue {
 public:
  explicit Queue(int worker)
      : first_worker(worker),
        node(starpu_worker_get_memory_node(worker)),
        is_gpu(starpu_worker_get_type(worker) != STARPU_CPU_WORKER) {}

  static Queue& of(const Component* component) { return *static_cast<Queue*>(component->data); }

  /// How long a task that is added now would wait for a worker.
  double wait() {
    const auto held = mutex_.hold();
    if (unfinished_ < workers) return 0;
    const double share = static_cast<double>(load_) / workers;
    // A task that is overdue has not ended, so its worker must not look as free as an idle one.
    return std::max(share / 4, share - (starpu_timing_now() - last_progress_));
  }

  void add(starpu_task* task) {
    const bool frees = frees_memory(task);
    // StarPU changes the predictions later, so the task carries the load that it added.
    const auto load = 1 + static_cast<std::intptr_t>(std::max(task->predicted, task->predicted_transfer));
    task->sched_data = reinterpret_cast<void*>(load);
    const auto held = mutex_.hold();
    if (unfinished_++ < workers) last_progress_ = starpu_timing_now();
    load_ += load;
    waiting_.emplace(Order{-static_cast<std::int64_t>(task->priority), !frees, task->tag_id}, task);
    is_empty_ = false;
  }

  starpu_task* take() {
    if (is_empty_) return nullptr;
    const auto held = mutex_.hold();
    auto next = is_gpu ? next_for_gpu() : waiting_.begin();
    if (next == waiting_.end()) return nullptr;
    starpu_task* const task = next->second;
    if (is_gpu) {
      // The tasks that these make ready may be more urgent than any that wait now, and could not overtake them later.
      if (std::ranges::count(long_tasks_, task->tag_id, &starpu_task::tag_id) >= 2 * workers) return nullptr;
      if (task->predicted >= long_task) long_tasks_.push_back(task);
    }
    waiting_.erase(next);
    is_empty_ = waiting_.empty();
    return task;
  }

  /// Whether a worker that found nothing here may look into the other queues now. A GPU must be wholly idle.
  bool may_look_around() {
    if (!is_empty_ || (is_gpu && unfinished_ > 0)) return false;
#ifdef STARPU_NON_BLOCKING_DRIVERS
    const double now = starpu_timing_now();
    double last = last_look_;
    return now - last >= between_looks && last_look_.compare_exchange_strong(last, now);
#else
    return true;
#endif
  }

  /// Gives up its last task if `time_elsewhere` says that it would end sooner there.
  starpu_task* give_up(const auto& time_elsewhere) {
    if (is_empty_) return nullptr;
    const auto held = mutex_.hold();
    if (waiting_.empty()) return nullptr;
    const auto last = std::prev(waiting_.end());
    starpu_task* const task = last->second;
    // The models may have learnt since the task came, so the others are taken to be misjudged alike.
    const auto load = reinterpret_cast<std::intptr_t>(task->sched_data);
    const double length = length_of(task);
    const double waiting = static_cast<double>(load_) * static_cast<double>(waiting_.size()) / unfinished_;
    // Running tasks that are overdue are taken to need as long again.
    const double overdue = std::max(0.0, starpu_timing_now() - last_progress_ - (static_cast<double>(load_) - waiting));
    const double end_here = overdue + length * (waiting / static_cast<double>(load) + workers - 1) / workers;
    if (length < long_task || unfinished_ <= workers || !(time_elsewhere(task) < end_here)) return nullptr;
    waiting_.erase(last);
    is_empty_ = waiting_.empty();
    --unfinished_;
    load_ -= load;
    return task;
  }

  bool can_run(starpu_task* task) const { return starpu_worker_can_execute_task(first_worker, task, 0) != 0; }
  double length_of(starpu_task* task) const {
    const double length = starpu_task_worker_expected_length(task, first_worker, task->sched_ctx, 0);
    return std::isnan(length) ? 0 : length;
  }

  void finish(const starpu_task* task) {
    const auto held = mutex_.hold();
    --unfinished_;
    std::erase(long_tasks_, task);
    load_ -= reinterpret_cast<std::intptr_t>(task->sched_data);
    last_progress_ = starpu_timing_now();
  }

  const int first_worker;
  const unsigned node;
  const bool is_gpu;
  int workers = 0;

 private:
  using Order = std::tuple<std::int64_t, bool, starpu_tag_t>;  // Priority, then what frees memory, then older items.
  using Waiting = std::multimap<Order, starpu_task*>;

  /// A GPU that has taken a task takes no other until its inputs are there. So while it has work, it leaves those
  /// tasks to their prefetches. Once it has none it must take one: a prefetch cannot make room in a full memory.
  /// But another GPU's results come by a long way, and a task that is added meanwhile may have its inputs sooner.
  Waiting::iterator next_for_gpu() {
    auto next = waiting_.begin();
    for (int tried = 0; next != waiting_.end() && tried < candidates_for_gpu; ++next, ++tried) {
      if (has_arrived(next->second, node)) return next;
    }
    if (waiting_.empty() || unfinished_ > static_cast<int>(waiting_.size())) return waiting_.end();
    const bool is_patient = starpu_timing_now() - last_progress_ < longest_wait_for_peer;
    return is_patient && waits_for_peer(waiting_.begin()->second, node) ? waiting_.end() : waiting_.begin();
  }

  Mutex mutex_;
  Waiting waiting_;
  std::vector<const starpu_task*> long_tasks_;  // That a GPU has taken and not ended.
  std::atomic<bool> is_empty_ = true;
  std::atomic<int> unfinished_ = 0;
  std::atomic<double> last_look_ = 0;
  std::intptr_t load_ = 0;
  double last_progress_ = 0;
};

struct Offer {
  Component* queue = nullptr;
  double length = 0;
  double transfer = 0;
  double end = std::numeric_limits<double>::infinity();
};

Offer offer_of(Component* component, starpu_task* task, double wait) {
  const Queue& queue = Queue::of(component);
  Offer offer{component, queue.length_of(task), 0, 0};
  double leaving = 0;
  for_each_buffer(task, [&](starpu_data_handle_t handle, starpu_data_access_mode mode) {
    const double copy = starpu_data_expected_transfer_time(handle, queue.node, mode);
    if (copy > 0) (is_valid_on(handle, STARPU_MAIN_RAM) ? offer.transfer : leaving) += copy;
  });
  offer.end =
      std::max(wait, offer.transfer) + cost_of_leaving * leaving + offer.length * (queue.is_gpu ? 1 : margin_for_cores);
  offer.transfer += leaving;
  return offer;
}

int give(const Offer& offer, starpu_task* task) {
  task->predicted = offer.length;
  task->predicted_transfer = offer.transfer;
  return starpu_sched_component_push_task(offer.queue->parents[0], offer.queue, task);
}

int route(Component* router, starpu_task* task) {
  const std::span queues(router->children, router->nchildren);
  const auto can_run = [&](const Component* queue) { return Queue::of(queue).can_run(task); };
  const bool is_contested = std::ranges::count_if(queues, can_run) > 1;
  Offer best;
  for (Component* const queue : queues) {
    if (!can_run(queue)) continue;
    if (!is_contested) return give({queue, Queue::of(queue).length_of(task)}, task);
    const Offer offer = offer_of(queue, task, Queue::of(queue).wait());
    if (best.queue == nullptr || offer.end < best.end) best = offer;
  }
  return give(best, task);
}

/// The router's predictions may turn out wrong. So an idle worker takes over a waiting task that it would end sooner.
starpu_task* pull(Component* component, Component* /*worker*/) {
  Queue& queue = Queue::of(component);
  if (starpu_task* const own = queue.take()) return own;
  const Component& router = *component->parents[0];
  if (router.nchildren < 2 || !queue.may_look_around()) return nullptr;
  Offer offer;
  const auto time_here = [&](starpu_task* task) {
    offer = queue.can_run(task) ? offer_of(component, task, 0) : Offer{};
    return offer.end;
  };
  for (const Component* const other : std::span(router.children, router.nchildren)) {
    starpu_task* const task = other == component ? nullptr : Queue::of(other).give_up(time_here);
    if (task == nullptr) continue;
    task->predicted = offer.length;
    task->predicted_transfer = offer.transfer;
    queue.add(task);
    return queue.take();
  }
  return nullptr;
}

Component* make_queue(starpu_sched_tree* tree, int worker) {
  Component* const component = starpu_sched_component_create(tree, "queue");
  component->data = new Queue(worker);
  component->deinit_data = [](Component* self) { delete &Queue::of(self); };
  component->pull_task = pull;
  component->push_task = [](Component* self, starpu_task* task) {
    Queue& queue = Queue::of(self);
    if (starpu_get_prefetch_flag() != 0 && may_prefetch(task)) starpu_prefetch_task_input_on_node(task, queue.node);
    queue.add(task);
#ifndef STARPU_NON_BLOCKING_DRIVERS  // Those poll, and waking them takes each one's lock.
    self->can_pull(self);
#endif
    return 0;
  };
  return component;
}

void build_tree(unsigned context) {
  starpu_sched_tree* const tree = starpu_sched_tree_create(context);
  tree->root = starpu_sched_component_create(tree, "router");
  tree->root->push_task = route;
  std::map<unsigned, Component*> queues;
  for (int worker = 0; worker < static_cast<int>(starpu_worker_get_count()); ++worker) {
    Component*& queue = queues[starpu_worker_get_memory_node(worker)];
    if (queue == nullptr) starpu_sched_component_connect(tree->root, queue = make_queue(tree, worker));
    starpu_sched_component_connect(queue, starpu_sched_component_worker_new(context, worker));
    ++Queue::of(queue).workers;
  }
  starpu_sched_tree_update_workers(tree);
  starpu_sched_ctx_set_policy_data(context, tree);
  if (starpu_sched_ctx_min_priority_is_set(context) == 0) starpu_sched_ctx_set_min_priority(context, -1000000);
  if (starpu_sched_ctx_max_priority_is_set(context) == 0) starpu_sched_ctx_set_max_priority(context, 1000000);
}

void finish(starpu_task* task, unsigned context) {
  starpu_sched_component_worker_post_exec_hook(task, context);
  if (task->sched_data == nullptr) return;  // It named its worker, and so passed no queue.
  Queue::of(starpu_sched_component_worker_get(context, starpu_worker_get_id())->parents[0]).finish(task);
}

starpu_sched_policy describe_policy() {
  starpu_sched_policy policy{};
  policy.policy_name = "ewald";
  policy.policy_description = "earliest finish for each memory; data stay where they are";
  policy.init_sched = build_tree;
  policy.deinit_sched = starpu_sched_tree_deinitialize;
  policy.add_workers = starpu_sched_tree_add_workers;
  policy.remove_workers = starpu_sched_tree_remove_workers;
  policy.push_task = starpu_sched_tree_push_task;
  policy.pop_task = starpu_sched_tree_pop_task;
  policy.pre_exec_hook = starpu_sched_component_worker_pre_exec_hook;
  policy.post_exec_hook = finish;
  policy.worker_type = STARPU_WORKER_LIST;
  policy.prefetches = 1;
  return policy;
}

}  // namespace

starpu_sched_policy& ewald_policy() {
  static starpu_sched_policy policy = describe_policy();
  return policy;
}

}  // namespace ewald::detail
