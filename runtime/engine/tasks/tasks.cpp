#include "runtime/engine/tasks/tasks.hpp"

#include <fmt/core.h>
#include <starpu.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "codelets/core/error.hpp"
#include "runtime/engine/data/data.hpp"
#include "runtime/engine/placement/owners.hpp"
#include "runtime/engine/session/device.hpp"
#include "runtime/engine/stream/window.hpp"
#include "runtime/engine/tasks/waits.hpp"

namespace ewald::detail {
namespace {

constexpr std::size_t max_queued_tasks = 4096;

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(bool on_gpu) : on_gpu_(on_gpu) {}
  const char* what() const noexcept override {
    return on_gpu_ ? "out of GPU memory; is another program using the GPU?" : "out of memory";
  }

 private:
  bool on_gpu_;
};

bool is_host_only(const Call& call) { return built_with_cuda ? !call.has_cuda : call.cost.cuda == 0; }

bool reads(Access access) { return access == Access::read || access == Access::update; }
bool writes(Access access) { return access == Access::write || access == Access::update; }

starpu_data_access_mode mode_of(Access access) {
  switch (access) {
    case Access::read: return STARPU_R;
    case Access::write: return STARPU_W;
    case Access::update: return STARPU_RW;
    case Access::scratch: return STARPU_SCRATCH;
  }
  return STARPU_NONE;
}

/// StarPU would abort on each of these, or silently compute with stale data.
void check_operands(const Call& call) {
  for (const Operand& operand : call.operands) {
    if (operand.handle == nullptr) continue;
    if (operand.handle->starpu() == nullptr) {
      throw std::logic_error(fmt::format("{}: a buffer belongs to an engine that has stopped", call.name));
    }
    if (reads(operand.access) && !operand.handle->written) {
      throw std::logic_error(fmt::format("{}: nothing has written '{}'", call.name, operand.handle->name()));
    }
    const auto is_same = [&](const Operand& other) { return other.handle == operand.handle; };
    if (operand.access != Access::read && std::count_if(call.operands.begin(), call.operands.end(), is_same) > 1) {
      throw std::logic_error(fmt::format("{}: '{}' is written and given twice", call.name, operand.handle->name()));
    }
  }
}

void attach_operands(const Call& call, starpu_task& task) {
  const auto count = std::count_if(call.operands.begin(), call.operands.end(),
                                   [](const Operand& operand) { return operand.handle != nullptr; });
  task.nbuffers = static_cast<int>(count);
  if (count > STARPU_NMAXBUFS) {  // StarPU frees these.
    task.dyn_handles = static_cast<starpu_data_handle_t*>(std::malloc(count * sizeof(void*)));
    task.dyn_modes = static_cast<starpu_data_access_mode*>(std::malloc(count * sizeof(starpu_data_access_mode)));
  }
  starpu_data_handle_t* handle = count > STARPU_NMAXBUFS ? task.dyn_handles : task.handles;
  starpu_data_access_mode* mode = count > STARPU_NMAXBUFS ? task.dyn_modes : task.modes;
  for (const Operand& operand : call.operands) {
    if (operand.handle == nullptr) continue;
    *handle++ = operand.handle->starpu();
    *mode++ = mode_of(operand.access);
    if (writes(operand.access)) operand.handle->written = true;
    if ((task.where & STARPU_CUDA) != 0 && operand.access != Access::scratch) operand.handle->let_travel();
  }
}

std::vector<int> cuda_workers() {
  std::vector<int> workers(starpu_cuda_worker_get_count());
  starpu_worker_get_ids_by_type(STARPU_CUDA_WORKER, workers.data(), workers.size());
  return workers;
}

int worker_on_device(int device) {
  for (const int worker : cuda_workers()) {
    if (starpu_worker_get_devid(worker) == device) return worker;
  }
  throw InputError(fmt::format("the caller's memory is on GPU {}, where the engine has no worker", device));
}

}  // namespace

struct Tasks::Codelet {
  const CodeletModels& models;
  std::array<PerformanceModel*, std::max(STARPU_MAXCUDADEVS, 1)> on_device{};
  starpu_codelet codelet{};
  starpu_perfmodel model{};
};

struct Tasks::Task {
  Tasks& owner;
  Codelet& codelet;
  std::shared_ptr<ItemState> item;
  std::unique_ptr<Call> call;
  bool may_use_core;
  Placer::Load load{};
  PerformanceModel* model = nullptr;       // Of the worker that runs it.
  Submission submission{};                 // For the trace.
  std::optional<Recorder::Task> record{};  // Empty if the task was skipped or failed.
  StreamTimer timer{};
  DeviceActivity* device = nullptr;

  static double predict(starpu_task* task, starpu_perfmodel_arch* arch, unsigned /*implementation*/) {
    const Task& self = *static_cast<const Task*>(task->cl_arg);
    const starpu_perfmodel_device& device = arch->devices[0];
    if (device.type != STARPU_CUDA_WORKER) return 1e6 * self.codelet.models.on_cpu->predict(self.call->cost.cpu);
    return 1e6 * self.codelet.on_device[device.devid]->predict(self.call->cost.cuda);
  }

  template <bool OnGpu>
  static void run(void** replicas, void* task) noexcept {
    Task& self = *static_cast<Task*>(task);
    self.device = &activity_on(starpu_worker_get_local_memory_node());
    ++self.device->running;
    std::exception_ptr error = self.item->error();
    self.for_each_operand(replicas, [&](Operand& operand, const Replica& replica) {
      operand.data = replica.data;
      if (!error && reads(operand.access)) error = replica.contents->error;
      const bool is_missing = replica.data == nullptr || (reads(operand.access) && replica.contents->lost);
      if (!error && is_missing) error = std::make_exception_ptr(OutOfMemory(OnGpu));
    });
    if (!error) try {
        self.execute(OnGpu);
      } catch (...) {
        error = std::current_exception();
      }
    if (error) self.item->fail(error);
    self.for_each_operand(replicas, [&](const Operand& operand, const Replica& replica) {
      if (!writes(operand.access)) return;
      replica.contents->error = error;
      replica.contents->lost = false;
    });
  }

  /// The Handles may be gone by now: an operand's pointer says only whether StarPU has a replica for it.
  void for_each_operand(void** replicas, const auto& visit) const {
    for (Operand& operand : call->operands) {
      if (operand.handle != nullptr) visit(operand, *static_cast<const Replica*>(*replicas++));
    }
  }

  void execute(bool on_gpu) {
    const double start = owner.recorder_.now();
    model = on_gpu ? codelet.on_device[starpu_worker_get_devid(starpu_worker_get_id())] : codelet.models.on_cpu;
    if (on_gpu) {
#ifdef EWALD_WITH_CUDA
      Stream stream = starpu_cuda_get_local_stream();
      forget_failed_launches();
      timer.start(stream);
      call->run_on_cuda(stream);
      timer.stop(stream);
      check_launches(call->name);
#endif
    } else {
      call->run_on_cpu();
      IdleWorkers::note_work();
    }
    record = {call->name, starpu_worker_get_id(),        item->number,
              start,      owner.recorder_.now() - start, std::move(submission)};
  }

  static void end(void* task) noexcept {
    std::unique_ptr<Task> self(static_cast<Task*>(task));
    if (self->device != nullptr) {
      if (self->record) self->device->refusing_since = 0;
      --self->device->running;
    }
    const bool on_gpu = self->timer.started();
    const double gpu_seconds = on_gpu ? self->timer.take_seconds() : 0;
    if (self->record) {
      if (on_gpu) self->record->seconds = gpu_seconds;
      self->model->learn(on_gpu ? self->call->cost.cuda : self->call->cost.cpu, self->record->seconds);
      self->owner.recorder_.add_task(std::move(*self->record));
    }
    self->owner.placer_.end_task(self->load);
    self->call.reset();  // What its parameters hold is released before the future is ready.
    if (self->may_use_core) self->owner.idle_.end_core_work();
    self->owner.queued_.leave();
    self->owner.end_one(*self->item);
  }
};

Tasks::Tasks(const Session& session, Recorder& recorder, Models& models, Placer& placer)
    : workers_(session.workers()),
      gpus_(session.gpus()),
      cores_copy_(starpu_memory_nodes_get_count() > 1 + starpu_memory_nodes_get_count_by_kind(STARPU_CUDA_RAM)),
      gpu_bytes_(std::numeric_limits<std::size_t>::max()),
      recorder_(recorder),
      models_(models),
      placer_(placer),
      idle_(workers_.cuda > 0),
      items_(max_items_for(workers_)),
      queued_(max_queued_tasks) {
  const auto speed_of = [this](int device) { return std::ranges::find(gpus_, device, &Gpu::device)->fp64_per_second; };
  if (session.policy_predicts() && placer.places()) owners_ = std::make_unique<Owners>(speed_of);
  for (const int worker : cuda_workers()) {
    const starpu_ssize_t bytes = starpu_memory_get_total(starpu_worker_get_memory_node(worker));
    if (bytes > 0) gpu_bytes_ = std::min(gpu_bytes_, static_cast<std::size_t>(bytes));
  }
}

Tasks::~Tasks() = default;

void Tasks::drain() {
  wait_for_all();
  idle_.stop();
  starpu_task_wait_for_all();
}

std::shared_ptr<ItemState> Tasks::open_item() {
  const double asked = recorder_.now();
  // Only finished items count, so that a thread which builds several at once cannot block itself.
  items_.wait_for_room();
  auto item = std::make_shared<ItemState>(++items_opened_);
  const double opened = recorder_.now();
  item->times = {item->number, opened - asked, opened};
  item->of_its_thread = of_this_thread();
  item->is_traced = recorder_.is_tracing();
  Waits waits = std::exchange(Waits::of_this_thread(), {});
  item->times.in_series = waits.for_series;
  item->times.blocked = waits.seconds;
  item->times.awaited = std::move(waits.items);
  idle_.begin_item();
  if (cores_copy_) idle_.begin_core_work();
  return item;
}

const std::shared_ptr<ThreadItems>& Tasks::of_this_thread() {
  auto& items = per_thread<std::shared_ptr<ThreadItems>>();
  if (!items) items = std::make_shared<ThreadItems>();
  return items;
}

void Tasks::close_item(ItemState& item) {
  item.times.closed = recorder_.now();
  if (item.computes) {
    placer_.begin_item();
    ++item.of_its_thread->computing;
    item.of_its_thread->cores_pay = item.placement.cores_pay;
  }
  item.of_its_thread->all.enter();
  items_.enter();
  end_one(item);
}

void Tasks::end_one(ItemState& item) {
  if (--item.pending > 0) return;
  item.times.ended = recorder_.now();
  recorder_.add_item(item.times);
  if (item.computes) {
    placer_.end_item();
    --item.of_its_thread->computing;
  }
  if (cores_copy_) idle_.end_core_work();
  idle_.end_item();
  item.complete();
  item.of_its_thread->all.leave();
  items_.leave();
}

Tasks::Codelet& Tasks::codelet_of(const Call& call) {
  const std::lock_guard lock(codelets_mutex_);
  if (const auto found = codelets_.find(std::string_view(call.name)); found != codelets_.end()) return *found->second;
  auto made = std::make_unique<Codelet>(Codelet{models_.of(call.name, call.cost)});
  for (std::size_t i = 0; i < gpus_.size(); ++i) made->on_device[gpus_[i].device] = made->models.on_gpus[i];
  const auto& [kept_name, entry] = *codelets_.emplace(call.name, std::move(made)).first;
  entry->model.type = STARPU_PER_ARCH;
  entry->model.symbol = kept_name.c_str();
  entry->model.arch_cost_function = Task::predict;
  starpu_codelet& codelet = entry->codelet;
  starpu_codelet_init(&codelet);
  codelet.name = kept_name.c_str();
  codelet.model = &entry->model;
  codelet.nbuffers = STARPU_VARIABLE_NBUFFERS;
  codelet.cpu_funcs[0] = Task::run<false>;
  codelet.cuda_funcs[0] = Task::run<true>;
  codelet.cuda_flags[0] = STARPU_CUDA_ASYNC;
  return *entry;
}

Tasks::Where Tasks::where_to_run(const Call& call, const void* near, Side side) const {
  if (near != nullptr) {
    if (const std::optional<int> device = workers_.cuda > 0 ? device_of(near) : std::nullopt) {
      return {.cuda = true, .worker = worker_on_device(*device)};
    }
  }
  if (near != nullptr && workers_.cuda > 0 && side != Side::core) {
    // The copy may start before the GPU's task that reads it is submitted, and must still get pinned memory.
    for (const Operand& operand : call.operands) {
      if (operand.handle != nullptr) operand.handle->let_travel();
    }
  }
  if (near != nullptr || !call.has_cuda || workers_.cuda == 0) return {.cpu = true};
  if (side == Side::core) return {.cpu = true};

  std::size_t bytes = 0;
  for (const Operand& operand : call.operands) {
    if (operand.handle != nullptr) bytes += capacity_for(operand.handle->bytes());
  }
  if (bytes <= gpu_bytes_) return {.cpu = side == Side::any && placer_.competing_cores() > 0, .cuda = true};
  if (placer_.competing_cores() > 0) return {.cpu = true};
  throw std::runtime_error(fmt::format("{} needs {} MiB at once, but a GPU has {}; allow CPU workers, or a finer grain",
                                       call.name, bytes >> 20, gpu_bytes_ >> 20));
}

Submission Tasks::describe(const Task& task, const Where& where, const Directions& directions) {
  Submission submission{++tasks_submitted_,
                        recorder_.now(),
                        task.codelet.models.on_cpu->predict(task.call->cost.cpu),
                        task.codelet.models.on_gpus[0]->predict(task.call->cost.cuda),
                        where.cpu,
                        where.cuda,
                        directions.priority};
  submission.owner = directions.owner;
  submission.host_only = is_host_only(*task.call);
  for (const Operand& operand : task.call->operands) {
    if (operand.handle != nullptr) submission.buffers.push_back(operand.handle->describe(operand.access));
  }
  return submission;
}

void Tasks::submit(const std::shared_ptr<ItemState>& item, std::unique_ptr<Call> call, const Directions& directions) {
  check_operands(*call);
  const Where where = where_to_run(*call, directions.near, directions.is_for_cores ? Side::core : item->placement.side);
  queued_.wait_for_room();

  std::shared_lock beside_others(submission_, std::defer_lock);
  std::unique_lock alone(submission_, std::defer_lock);
  const auto is_own = [](const Operand& use) {
    return use.handle == nullptr || use.handle->needs_no_order(use.access);
  };
  if (std::ranges::all_of(call->operands, is_own)) {
    beside_others.lock();
  } else {
    alone.lock();
  }
  Codelet& codelet = codelet_of(*call);
  auto* const own = new Task{*this, codelet, item, std::move(call), where.cpu};
  if (recorder_.is_tracing()) own->submission = describe(*own, where, directions);
  item->computes = item->computes || !is_host_only(*own->call);
  own->load = placer_.begin_task(codelet.models, own->call->cost, where.cpu, where.cuda);
  starpu_task* const task = starpu_task_create();
  task->tag_id = item->number;  // For policies and FxT. StarPU orders by tags only where a task asks for that.
  task->cl = &codelet.codelet;
  task->cl_arg = task->callback_arg = own;
  task->callback_func = Task::end;
  task->priority = std::clamp(directions.priority, starpu_sched_get_min_priority(), starpu_sched_get_max_priority());
  task->where = static_cast<std::int32_t>((where.cpu ? STARPU_CPU : 0) | (where.cuda ? STARPU_CUDA : 0));
  task->execute_on_a_specific_worker = where.worker.has_value();
  task->workerid = where.worker.value_or(0);
  if (owners_ && directions.owner && !where.worker) owners_->bind(*task, *directions.owner);
  attach_operands(*own->call, *task);

  ++item->pending;
  queued_.enter();
  if (where.cpu) idle_.begin_core_work();
  if (const int failure = starpu_task_submit(task); failure != 0) {
    task->destroy = 0;
    starpu_task_destroy(task);
    Task::end(own);
    throw std::runtime_error(
        fmt::format("StarPU refused a task of {}: {}", codelet.codelet.name, std::strerror(-failure)));
  }
}

void Tasks::bring_home(const std::shared_ptr<ItemState>& item, const Handle& output) {
  struct Arrival {
    Tasks& owner;
    std::shared_ptr<ItemState> item;
    starpu_data_handle_t handle;
  };
  const auto arrive = [](void* raw) {
    const std::unique_ptr<Arrival> arrival(static_cast<Arrival*>(raw));
    starpu_data_release_on_node(arrival->handle, STARPU_MAIN_RAM);
    arrival->owner.end_one(*arrival->item);
  };
  ++item->pending;
  const std::shared_lock lock(submission_);
  starpu_data_acquire_on_node_cb(output.starpu(), STARPU_MAIN_RAM, STARPU_R, arrive,
                                 new Arrival{*this, item, output.starpu()});
}

}  // namespace ewald::detail
