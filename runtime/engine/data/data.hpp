// Buffers as StarPU sees them. The data interface is our own, since the stock vector has 32-bit sizes, reuses memory
// only for the exact same size, and tells nobody what it copies or allocates.
#pragma once

#include <starpu.h>

#include <atomic>
#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "runtime/engine/data/host_pool.hpp"
#include "runtime/engine/record/recorder.hpp"

namespace ewald::detail {

/// Lives until StarPU has unregistered the data, which is after its last task and its last copy.
struct Contents {
  const std::string* name;
  std::shared_ptr<void> home_owner;
  std::exception_ptr error;              // Why the last task that should have written it did not.
  std::atomic<bool> lost = false;        // Memory ran out when it was to be copied.
  std::atomic<bool> may_travel = false;  // A task that a GPU may run reads or writes it.
};

/// The data on one memory node.
struct Replica {
  void* data;
  std::size_t bytes;
  std::size_t capacity;
  Contents* contents;
  HostPool* pool = nullptr;  // Where `data` came from, if StarPU asked for it in main memory.
};

/// Of the workers on one memory other than the main one.
struct DeviceActivity {
  std::atomic<int> running = 0;
  std::atomic<double> refusing_since = 0;  // 0 if no allocation has failed since a task last succeeded.
};

DeviceActivity& activity_on(unsigned node);

class Registry;

/// What the copies of a Buffer share. Its end asks StarPU to unregister the data after the tasks submitted so far.
class Handle {
 public:
  ~Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  /// Null once the engine is gone.
  starpu_data_handle_t starpu() const { return starpu_; }
  const std::string& name() const { return *name_; }
  std::size_t bytes() const { return bytes_; }
  BufferUse describe(Access access) const { return {id_, *name_, bytes_, access, has_home_, is_output}; }

  /// Whether a task of this thread may use it while other threads submit theirs.
  bool needs_no_order(Access access) const {
    return access == Access::scratch || (has_home_ && !is_output && access == Access::read) ||
           maker_ == std::this_thread::get_id();
  }

  void let_travel() const { contents_->may_travel = true; }

  /// Whether it has content by now in the order of submission. StarPU aborts on a read of data that has none.
  std::atomic<bool> written = false;
  bool is_output = false;

 private:
  friend class Registry;
  Handle() = default;

  starpu_data_handle_t starpu_ = nullptr;
  Contents* contents_ = nullptr;
  const std::string* name_ = nullptr;
  std::size_t bytes_ = 0;
  std::uint64_t id_ = 0;
  bool has_home_ = false;
  std::thread::id maker_ = std::this_thread::get_id();
};

/// Registers data, and unregisters what is left when the engine stops.
class Registry {
 public:
  Registry(HostPool& pool, HostPool& pageable, Recorder& recorder);
  ~Registry();
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;

  /// Without a `home`, StarPU allocates where tasks need it.
  std::shared_ptr<Handle> add(std::shared_ptr<void> owner, void* home, std::size_t bytes, std::string_view name);

 private:
  std::atomic<std::uint64_t> added_ = 0;
};

}  // namespace ewald::detail
