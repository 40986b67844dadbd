// SimGrid runs StarPU's threads one at a time, so nothing here needs a lock but to wait.
#include "runtime/engine/replay/replay.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <simgrid/host.h>
#include <starpu.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <stdexcept>
#include <unordered_map>
#include <unordered_set>

#include "runtime/engine/placement/owners.hpp"
#include "runtime/engine/placement/policy_choice.hpp"
#include "runtime/engine/replay/platform.hpp"
#include "runtime/engine/replay/script.hpp"
#include "runtime/engine/stream/window.hpp"

namespace ewald::replay {
namespace {

double clock_seconds() { return 1e-6 * starpu_timing_now(); }

void spend(double seconds) {
  if (seconds > 0) starpu_sleep(static_cast<float>(seconds));
}

starpu_data_access_mode mode_of(Access access) {
  constexpr starpu_data_access_mode modes[] = {STARPU_R, STARPU_W, STARPU_RW, STARPU_SCRATCH};
  return modes[static_cast<int>(access)];
}

class Replay {
 public:
  Replay(const Recording& recording, const Node& node, const Workers& workers, starpu_sched_policy& policy)
      : recording_(recording),
        node_(node),
        workers_(workers),
        policy_(policy),
        script_(make_script(recording, node, workers)) {}

  /// As SimGrid's main actor.
  int run() {
    starpu_conf conf{};
    starpu_conf_init(&conf);
    starpu_conf_noworker(&conf);
    conf.ncpus = workers_.cpu + workers_.host_only;
    conf.ncuda = workers_.cuda;
    conf.catch_signals = 0;
    conf.sched_policy = &policy_;
    if (starpu_init(&conf) != 0) return 1;
    if (detail::predicts_times(policy_.policy_name)) owners_.emplace([&](int gpu) { return node_.gpu_shares[gpu]; });
    describe_codelet();
    prepare_data();
    prediction = {.most_items_running = detail::max_items_for(workers_)};
    origin_ = clock_seconds();
    for (const std::vector<ScriptedItem>& items : script_.threads) {
      starpu_sem_init(&threads_.emplace_back(Thread{*this, items}).item_ended, 0, 0);
    }
    for (Thread& thread : threads_) starpu_pthread_create(&thread.handle, nullptr, feed, &thread);
    for (const Thread& thread : threads_) starpu_pthread_join(thread.handle, nullptr);
    prediction.seconds = now() + script_.seconds_after;
    starpu_task_wait_for_all();
    starpu_shutdown();
    return 0;
  }

  double now() const { return clock_seconds() - origin_; }

  Prediction prediction;

 private:
  struct Data {
    starpu_data_handle_t handle = nullptr;
    std::size_t uses_left = 0;
  };
  struct Thread {
    Replay& replay;
    const std::vector<ScriptedItem>& items;
    starpu_pthread_t handle{};
    starpu_sem_t item_ended{};
    bool is_waiting = false;
    std::size_t turns = 0;

    void wait_until(const auto& condition) {
      while (!condition()) {
        is_waiting = true;
        starpu_sem_wait(&item_ended);
      }
    }
  };
  struct Item {
    Replay& replay;
    ItemTimes times;
    std::size_t* series_count = nullptr;
    std::size_t pending = 1;
  };
  struct Task {
    Item& item;
    const ScriptedTask& scripted;
    TraceEvent event;
    bool has_started = false;
  };
  struct Arrival {
    Item& item;
    starpu_data_handle_t handle;
  };

  void describe_codelet() {
    model_.type = STARPU_PER_ARCH;
    model_.symbol = "replayed";
    model_.arch_cost_function = microseconds_of;
    starpu_codelet_init(&codelet_);
    codelet_.name = model_.symbol;
    codelet_.model = &model_;
    codelet_.nbuffers = STARPU_VARIABLE_NBUFFERS;
    codelet_.cpu_funcs[0] = codelet_.cuda_funcs[0] = [](void**, void*) {};
    codelet_.cuda_flags[0] = STARPU_CUDA_ASYNC;
  }

  /// StarPU asks one function for both: the policy gets the engine's prediction, and the worker the measured time.
  static double microseconds_of(starpu_task* task, starpu_perfmodel_arch* arch, unsigned /*implementation*/) {
    Task& own = *static_cast<Task*>(task->cl_arg);
    Replay& replay = own.item.replay;
    const bool on_gpu = arch->devices[0].type == STARPU_CUDA_WORKER;
    const double share = on_gpu ? replay.node_.gpu_shares[arch->devices[0].devid] : 1;
    double seconds = on_gpu ? own.event.submission.predicted_cuda / share : own.event.submission.predicted_cpu;
    if (task == starpu_task_get_current() && !own.has_started) {
      own.has_started = true;
      seconds = own.event.seconds = on_gpu ? own.scripted.cuda_seconds / share : own.scripted.cpu_seconds;
      const int worker = starpu_worker_get_id();
      own.event.lane = fmt::format("{} {}", on_gpu ? "cuda" : "cpu", starpu_worker_get_devid(worker));
      own.event.start = std::max(replay.now(), replay.busy_until_[worker]);
      replay.busy_until_[worker] = own.event.start + seconds;
    }
    return std::max(1e6 * seconds, 0.01);  // StarPU takes 0 for a missing model.
  }

  void prepare_data() {
    std::unordered_set<std::uint64_t> used_before;
    for (const TraceEvent& task : recording_.tasks_before) {
      for (const BufferUse& buffer : task.submission.buffers) used_before.insert(buffer.id);
    }
    double resident = 0;
    const auto prepare = [&](const ScriptedItem& item) {
      for (const ScriptedTask& task : item.tasks) {
        for (const BufferUse& buffer : task.recorded->submission.buffers) {
          if (data_[buffer.id].uses_left++ > 0 || buffer.access != Access::read) continue;
          if (!used_before.contains(buffer.id) || (resident += buffer.bytes) > node_.gpu_bytes / 2) continue;
          for (unsigned node = 1; node < starpu_memory_nodes_get_count(); ++node) {
            starpu_data_fetch_on_node(handle_of(buffer), node, 0);
          }
        }
      }
    };
    for (const std::vector<ScriptedItem>& items : script_.threads) std::ranges::for_each(items, prepare);
  }

  starpu_data_handle_t handle_of(const BufferUse& buffer) {
    starpu_data_handle_t& handle = data_[buffer.id].handle;
    if (handle != nullptr) return handle;
    const bool has_home = buffer.on_host || buffer.access == Access::read || buffer.access == Access::update;
    const std::uintptr_t never_read = 4096;
    starpu_variable_data_register(&handle, has_home ? STARPU_MAIN_RAM : -1, has_home ? never_read : 0,
                                  std::max<std::size_t>(buffer.bytes, 1));
    return handle;
  }

  static void* feed(void* raw) {
    Thread& thread = *static_cast<Thread*>(raw);
    for (const ScriptedItem& item : thread.items) thread.replay.submit(thread, item);
    thread.wait_until([&] { return thread.replay.running_.empty(); });
    return nullptr;
  }

  Item& open(Thread& thread, const ScriptedItem& scripted) {
    Item& item = items_.emplace_back(Item{*this, {scripted.recorded->item}});
    item.times.in_series = scripted.recorded->in_series;
    item.times.awaited = scripted.awaited;
    const double asked = now();
    for (const std::uint64_t awaited : scripted.awaited) thread.wait_until([&] { return !running_.contains(awaited); });
    if (scripted.recorded->in_series) {
      const Workers own = detail::part_of(workers_, threads_.size());
      const std::size_t most = detail::window_of(own, script_.batch, script_.cores_take_part);
      item.series_count = &thread.turns;
      thread.wait_until([&] { return thread.turns < most; });
      ++*item.series_count;
    }
    item.times.blocked = now() - asked;
    spend(scripted.seconds_before);
    const double throttled = now();
    thread.wait_until([&] { return running_.size() < detail::max_items_for(workers_); });
    item.times.opened = now();
    item.times.waited = now() - throttled;
    running_.insert(item.times.item);
    return item;
  }

  void submit(Thread& thread, const ScriptedItem& scripted) {
    Item& item = open(thread, scripted);
    std::vector<std::uint64_t> outputs, finished;
    for (const ScriptedTask& task : scripted.tasks) {
      spend(task.submission_seconds);
      submit(item, task);
      for (const BufferUse& buffer : task.recorded->submission.buffers) {
        if (buffer.output && std::ranges::count(outputs, buffer.id) == 0) outputs.push_back(buffer.id);
        if (--data_[buffer.id].uses_left == 0) finished.push_back(buffer.id);
      }
    }
    spend(scripted.closing_seconds);
    for (const std::uint64_t id : outputs) bring_home(item, data_[id].handle);
    for (const std::uint64_t id : finished) starpu_data_unregister_submit(data_[id].handle);
    item.times.closed = now();
    end_one(item);
  }

  void submit(Item& item, const ScriptedTask& scripted) {
    Task& own = tasks_.emplace_back(Task{item, scripted, *scripted.recorded});
    Submission& known = own.event.submission;
    known.time = now();
    known.may_use_cpu = scripted.on_cpu;
    known.may_use_cuda = scripted.on_cuda;
    known.predicted_cpu /= node_.core_speed;
    known.predicted_cuda /= node_.gpu_speed;
    starpu_task* const task = starpu_task_create();
    task->cl = &codelet_;
    task->tag_id = item.times.item;
    task->priority = std::clamp(known.priority, starpu_sched_get_min_priority(), starpu_sched_get_max_priority());
    task->where = static_cast<std::int32_t>((scripted.on_cpu ? STARPU_CPU : 0) | (scripted.on_cuda ? STARPU_CUDA : 0));
    if (owners_ && known.owner) owners_->bind(*task, *known.owner);
    task->cl_arg = task->epilogue_callback_arg = task->callback_arg = &own;
    // This runs on the worker, before the task's successors are released.
    task->epilogue_callback_func = [](void* raw) { spend(static_cast<Task*>(raw)->item.replay.node_.task_overhead); };
    task->callback_func = [](void* raw) {
      Task& ended = *static_cast<Task*>(raw);
      ended.item.replay.prediction.statistics.trace.push_back(std::move(ended.event));
      ended.item.replay.end_one(ended.item);
    };
    const std::size_t count = known.buffers.size();
    task->nbuffers = static_cast<int>(count);
    if (count > STARPU_NMAXBUFS) {  // StarPU frees these.
      task->dyn_handles = static_cast<starpu_data_handle_t*>(std::malloc(count * sizeof(void*)));
      task->dyn_modes = static_cast<starpu_data_access_mode*>(std::malloc(count * sizeof(starpu_data_access_mode)));
    }
    for (std::size_t i = 0; i < count; ++i) {
      (count > STARPU_NMAXBUFS ? task->dyn_handles : task->handles)[i] = handle_of(known.buffers[i]);
      (count > STARPU_NMAXBUFS ? task->dyn_modes : task->modes)[i] = mode_of(known.buffers[i].access);
    }
    ++item.pending;
    if (starpu_task_submit(task) != 0) std::abort();  // Every task has a worker, by make_script.
  }

  static void bring_home(Item& item, starpu_data_handle_t handle) {
    const auto arrive = [](void* raw) {
      const std::unique_ptr<Arrival> arrival(static_cast<Arrival*>(raw));
      starpu_data_release_on_node(arrival->handle, STARPU_MAIN_RAM);
      arrival->item.replay.end_one(arrival->item);
    };
    ++item.pending;
    starpu_data_acquire_on_node_cb(handle, STARPU_MAIN_RAM, STARPU_R, arrive, new Arrival{item, handle});
  }

  void end_one(Item& item) {
    if (--item.pending > 0) return;
    item.times.ended = now();
    prediction.statistics.items.push_back(item.times);
    running_.erase(item.times.item);
    if (item.series_count != nullptr) --*item.series_count;
    for (Thread& thread : threads_) {
      if (std::exchange(thread.is_waiting, false)) starpu_sem_post(&thread.item_ended);
    }
  }

  const Recording& recording_;
  const Node& node_;
  const Workers workers_;
  starpu_sched_policy& policy_;
  const Script script_;

  std::optional<detail::Owners> owners_;
  starpu_perfmodel model_{};
  starpu_codelet codelet_{};
  double origin_ = 0;
  std::unordered_map<std::uint64_t, Data> data_;
  std::unordered_map<int, double> busy_until_;
  std::deque<Item> items_;
  std::deque<Task> tasks_;
  std::unordered_set<std::uint64_t> running_;
  std::deque<Thread> threads_;
};

Replay* current = nullptr;  // StarPU's entry points carry no context.

std::string memory_name(sg_host_t host) {
  const std::string name = sg_host_get_name(host);
  return name.starts_with("CUDA") ? "gpu " + name.substr(4) : "host 0";
}

void set_variables(const Node& node) {
  for (const char* const settled :
       {"STARPU_NCPU", "STARPU_NCPUS", "STARPU_NCUDA", "STARPU_RESERVE_NCPU", "STARPU_SCHED", "STARPU_SCHED_LIB",
        "STARPU_CALIBRATE", "STARPU_USE_NUMA", "STARPU_BUS_CALIBRATE", "STARPU_FXT_TRACE", "STARPU_LIMIT_CUDA_MEM"}) {
    unsetenv(settled);
  }
  // The recording and the node give these costs. StarPU's own figures are from GPUs of 2012.
  for (const char* const cost : {"CUDA_MALLOC", "TASK_SUBMIT", "TASK_PUSH", "FETCHING_INPUT"}) {
    setenv(fmt::format("STARPU_SIMGRID_{}_COST", cost).c_str(), "0", 1);
  }
  // 10 µs of a GPU's driver thread for each kernel and copy that it queues.
  setenv("STARPU_SIMGRID_CUDA_QUEUE_COST", node.task_overhead > 0 ? "1" : "0", 1);
  setenv("STARPU_SILENT", "1", 0);
  setenv("STARPU_CUDA_PIPELINE", "4", 0);
}

}  // namespace

Prediction predict(const Recording& recording, const Node& node, const Workers& workers, const std::string& policy,
                   const std::filesystem::path& folder) {
  Replay replay(recording, node, workers, detail::policy_named(policy));
  install_platform(node, workers, folder);
  set_variables(node);
  // StarPU's library has a main of its own, which loads the platform and runs starpu_main as an actor. It would read
  // the platform before the program could write it.
  auto* const simulate = reinterpret_cast<int (*)(int, char**)>(dlsym(RTLD_NEXT, "main"));
  char name[] = "ewald-replay", quiet[] = "--log=root.thresh:warning";
  char* arguments[] = {name, quiet, nullptr};
  current = &replay;
  const bool failed = simulate == nullptr || simulate(2, arguments) != 0;
  current = nullptr;
  if (failed) throw std::runtime_error("StarPU could not start on SimGrid");
  if (replay.prediction.seconds == 0) throw std::runtime_error("the simulation stalled under the policy " + policy);
  return std::move(replay.prediction);
}

}  // namespace ewald::replay

#pragma GCC visibility push(default)

extern "C" int starpu_main(int /*argc*/, char** /*argv*/) { return ewald::replay::current->run(); }

/// StarPU simulates each copy with this function of SimGrid's, and tells nobody else.
extern "C" void sg_host_sendto(sg_host_t from, sg_host_t to, double byte_amount) {
  using namespace ewald::replay;
  static const auto send = reinterpret_cast<decltype(&sg_host_sendto)>(dlsym(RTLD_NEXT, "sg_host_sendto"));
  const double start = current->now();
  send(from, to, byte_amount);
  current->prediction.statistics.trace.push_back({memory_name(from) + " to " + memory_name(to), "copy", start,
                                                  current->now() - start, 0, static_cast<std::uint64_t>(byte_amount)});
}

#pragma GCC visibility pop
