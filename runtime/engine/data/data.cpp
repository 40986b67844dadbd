#include "runtime/engine/data/data.hpp"

#include <array>
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <thread>
#include <unordered_set>

namespace ewald::detail {
namespace {

/// StarPU's callbacks carry no context, and a Handle may outlive its engine.
struct Shared {
  HostPool* pool = nullptr;
  HostPool* pageable = nullptr;
  Recorder* recorder = nullptr;
  starpu_data_interface_ops operations{};
  std::atomic<std::size_t> registered = 0;
  std::array<DeviceActivity, STARPU_MAXNODES> devices;
  std::mutex mutex;
  std::unordered_set<Handle*> held;
};

Shared& shared() {
  static auto* const state = new Shared;  // Never destroyed: a host program may stop the engine from atexit.
  return *state;
}

Replica& replica(void* layout) { return *static_cast<Replica*>(layout); }
Replica& replica(starpu_data_handle_t handle, unsigned node = STARPU_MAIN_RAM) {
  return replica(starpu_data_get_interface_on_node(handle, node));
}

/// Whether a GPU has refused memory for so long, with no task running that could free some, that others must hold it.
bool is_hopeless(DeviceActivity& device, double now) {
  constexpr double patience = 3;
  if (device.running > 0 || device.refusing_since == 0) device.refusing_since = now;
  return now - device.refusing_since > patience;
}

/// Pinning holds up every GPU for milliseconds, so what only cores use goes without.
void acquire_on_host(Replica& own) {
  own.pool = own.contents->may_travel ? shared().pool : shared().pageable;
  own.data = own.pool->acquire(own.capacity);
}

/// StarPU answers a refusal by evicting and asking again, for ever. Main memory has nowhere to evict to but a disk, and
/// another program may fill a GPU. Such a failure is reported as success with no memory, which fails the tasks.
starpu_ssize_t allocate(void* layout, unsigned node) {
  Replica& own = replica(layout);
  const double start = shared().recorder->now();
  bool refused = false;
  if (node != STARPU_MAIN_RAM) {
    own.data = reinterpret_cast<void*>(starpu_malloc_on_node(node, own.capacity));
    refused = own.data == nullptr && !is_hopeless(activity_on(node), start);
  } else {
    const bool can_spill = starpu_memory_nodes_get_count_by_kind(STARPU_DISK_RAM) > 0;
    refused = starpu_memory_allocate(node, own.capacity, can_spill ? 0 : STARPU_MEMORY_OVERFLOW) != 0;
    if (!refused) acquire_on_host(own);
  }
  shared().recorder->add_allocation(shared().recorder->now() - start);
  return refused ? -ENOMEM : static_cast<starpu_ssize_t>(own.capacity);
}

void deallocate(void* layout, unsigned node) {
  Replica& own = replica(layout);
  if (node != STARPU_MAIN_RAM) {
    if (own.data != nullptr) starpu_free_on_node(node, reinterpret_cast<std::uintptr_t>(own.data), own.capacity);
  } else {
    if (own.data != nullptr) own.pool->release(own.data, own.capacity);
    starpu_memory_deallocate(node, own.capacity);
  }
  own.data = nullptr;
}

void reuse(void* layout, const void* freed, unsigned node) {
  Replica& own = replica(layout);
  own.data = static_cast<const Replica*>(freed)->data;
  own.pool = static_cast<const Replica*>(freed)->pool;
  if (own.data != nullptr) return;
  if (node == STARPU_MAIN_RAM) return acquire_on_host(own);
  own.data = reinterpret_cast<void*>(starpu_malloc_on_node(node, own.capacity));
}

bool can_copy(const Replica& source, const Replica& target) {
  if (source.data != nullptr && target.data != nullptr) return true;
  source.contents->lost = true;
  return false;
}

Recorder::Copy describe_copy(const Replica& source, unsigned from, unsigned to) {
  return {source.contents->name, from, to, source.bytes, shared().recorder->now()};
}

int copy_anywhere(void* source, unsigned from, void* target, unsigned to, void* channel) {
  if (!can_copy(replica(source), replica(target))) return 0;
  const Recorder::Copy copy = describe_copy(replica(source), from, to);
  const int status =
      starpu_interface_copy(reinterpret_cast<std::uintptr_t>(replica(source).data), 0, from,
                            reinterpret_cast<std::uintptr_t>(replica(target).data), 0, to, copy.bytes, channel);
  starpu_interface_data_copy(from, to, copy.bytes);
  shared().recorder->add_copy(copy, shared().recorder->now() - copy.start);
  return status;
}

#ifdef EWALD_WITH_CUDA
/// A smaller copy takes less time than queueing it, which is then what counts. Two events would double that.
constexpr std::size_t shortest_timed_copy = std::size_t{64} << 10;

template <cudaMemcpyKind Kind>
int copy_on_stream(void* source, unsigned from, void* target, unsigned to, cudaStream_t stream) {
  if (!can_copy(replica(source), replica(target))) return 0;
  const Recorder::Copy copy = describe_copy(replica(source), from, to);
  StreamTimer timer;
  const bool is_timed = copy.bytes >= shortest_timed_copy;
  if (is_timed) timer.start(stream);
  const int status =
      starpu_cuda_copy_async_sync(replica(source).data, from, replica(target).data, to, copy.bytes, stream, Kind);
  starpu_interface_data_copy(from, to, copy.bytes);
  if (is_timed) {
    timer.stop(stream);
    shared().recorder->add_copy(copy, timer);
  } else {
    shared().recorder->add_copy(copy, shared().recorder->now() - copy.start);
  }
  return status;
}
#endif

const starpu_data_copy_methods copy_methods{
#ifdef EWALD_WITH_CUDA
    .ram_to_cuda_async = copy_on_stream<cudaMemcpyHostToDevice>,
    .cuda_to_ram_async = copy_on_stream<cudaMemcpyDeviceToHost>,
    .cuda_to_cuda_async = copy_on_stream<cudaMemcpyDeviceToDevice>,
#endif
    .any_to_any = copy_anywhere,
};

starpu_data_interface_ops describe_interface() {
  static char name[] = "ewald";
  starpu_data_interface_ops operations{};
  operations.name = name;
  operations.interfaceid = STARPU_UNKNOWN_INTERFACE_ID;
  operations.interface_size = sizeof(Replica);
  operations.copy_methods = &copy_methods;
  operations.allocate_data_on_node = allocate;
  operations.free_data_on_node = deallocate;
  operations.register_data_handle = [](starpu_data_handle_t handle, int home, void* layout) {
    for (int node = 0; node < STARPU_MAXNODES; ++node) {
      replica(handle, node) = replica(layout);
      if (node != home) replica(handle, node).data = nullptr;
    }
  };
  operations.unregister_data_handle = [](starpu_data_handle_t handle) {
    delete replica(handle).contents;
    --shared().registered;
  };
  operations.reuse_data_on_node = reuse;
  operations.to_pointer = [](void* layout, unsigned /*node*/) { return replica(layout).data; };
  operations.get_size = [](starpu_data_handle_t handle) { return replica(handle).bytes; };
  operations.get_alloc_size = [](starpu_data_handle_t handle) { return replica(handle).capacity; };
  operations.footprint = [](starpu_data_handle_t handle) {
    return starpu_hash_crc32c_be_n(&replica(handle).capacity, sizeof(std::size_t), 0);
  };
  operations.alloc_footprint = operations.footprint;
  operations.compare = [](void* a, void* b) -> int { return replica(a).bytes == replica(b).bytes; };
  operations.alloc_compare = [](void* a, void* b) -> int { return replica(a).capacity == replica(b).capacity; };
  return operations;
}

}  // namespace

DeviceActivity& activity_on(unsigned node) { return shared().devices.at(node); }

Handle::~Handle() {
  {
    const std::lock_guard lock(shared().mutex);
    if (shared().held.erase(this) == 0) return;
  }
  starpu_data_unregister_submit(starpu_);
}

Registry::Registry(HostPool& pool, HostPool& pageable, Recorder& recorder) {
  shared().pageable = &pageable;
  shared().pool = &pool;
  shared().recorder = &recorder;
  shared().operations = describe_interface();
  static const auto id = static_cast<starpu_data_interface_id>(starpu_data_interface_get_next_id());
  shared().operations.interfaceid = id;            // StarPU never takes a number back.
  starpu_data_register_ops(&shared().operations);  // The first buffer would do it, but two threads at once crash there.
}

Registry::~Registry() {
  {
    const std::lock_guard lock(shared().mutex);
    for (Handle* const handle : shared().held) starpu_data_unregister_submit(std::exchange(handle->starpu_, nullptr));
    shared().held.clear();
  }
  while (shared().registered > 0) std::this_thread::yield();  // A prefetch may still be under way.
  starpu_task_wait_for_all();
}

std::shared_ptr<Handle> Registry::add(std::shared_ptr<void> owner, void* home, std::size_t bytes,
                                      std::string_view name) {
  std::shared_ptr<Handle> handle(new Handle);
  handle->name_ = shared().recorder->keep(name);
  handle->bytes_ = bytes;
  handle->id_ = ++added_;
  handle->written = handle->has_home_ = home != nullptr;
  Replica layout{home, bytes, capacity_for(bytes), new Contents{handle->name_, std::move(owner), nullptr}};
  handle->contents_ = layout.contents;
  ++shared().registered;
  starpu_data_register(&handle->starpu_, home != nullptr ? STARPU_MAIN_RAM : -1, &layout, &shared().operations);
  starpu_data_set_name(handle->starpu_, handle->name_->c_str());
  const std::lock_guard lock(shared().mutex);
  shared().held.insert(handle.get());
  return handle;
}

}  // namespace ewald::detail
