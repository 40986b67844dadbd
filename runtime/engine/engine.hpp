#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "runtime/engine/array.hpp"
#include "runtime/engine/buffer.hpp"
#include "runtime/engine/statistics.hpp"

namespace ewald {

namespace detail {
class Runtime;
}  // namespace detail

#ifdef EWALD_WITH_CUDA
inline constexpr bool built_with_cuda = true;
#else
inline constexpr bool built_with_cuda = false;
#endif

/// Each option that is set beats its STARPU_* variable.
struct EngineOptions {
  std::optional<int> cpus;  // By default every core that the process may use, less one for each GPU.
  std::optional<int> gpus;  // By default every visible GPU.
  std::string sched;        // A scheduling policy; docs/scheduling.md names the default.
  std::size_t grain = 0;    // Leaves in a task; 0 lets the engine choose.
  bool reproducible = false;
  bool trace = false;
};

struct Workers {
  int cpu = 0;
  int cuda = 0;
  int host_only = 0;  // With no CPU workers, the cores that run what has no CUDA implementation.
};

/// StarPU's lifetime, and the source of memory. A process has one at a time. Every function is thread-safe.
/// Work is submitted through an Item (item.hpp).
class Engine {
 public:
  /// Throws InputError for options that this machine cannot meet.
  explicit Engine(const EngineOptions& options = {});
  /// Waits for every task. Arrays, buffers and futures may outlive the engine; an unfinished Item may not.
  ~Engine();
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  /// Pinned host memory with undefined content, aligned to 64 bytes. Freed arrays are reused, so this is cheap.
  template <class T>
  Array<T> array(std::size_t size) {
    std::shared_ptr<void> memory = allocate(bytes_of<T>(size));
    T* const data = static_cast<T*>(memory.get());
    return {std::move(memory), data, size};
  }

  /// A buffer that gets memory only where tasks use it, and that a task must write first. It persists for as long as
  /// it is held, also from item to item. The statistics count its copies under `name`.
  template <class T>
  Buffer<T> temporary(std::size_t size, std::string_view name = "temporary") {
    return {register_data(nullptr, nullptr, bytes_of<T>(size), name), size};
  }

  /// A buffer with the array's content, which must not change while the buffer is in use.
  template <class T>
  Buffer<const T> constant(const Array<T>& array, std::string_view name) {
    return {register_data(array.owner(), array.data(), array.size() * sizeof(T), name), array.size()};
  }

  Workers workers() const;
  const std::string& policy() const;
  /// If set, CUDA kernels must not use floating-point atomics.
  bool reproducible() const;

  /// How many finished items may be running before a new one waits.
  std::size_t most_items_running() const;
  /// Seconds since the engine started, as the statistics count them.
  double now() const;

  /// Waits for the tasks of every finished item.
  void wait_for_all();
  /// Returns what happened since the last call, and starts counting again. Does not wait.
  Statistics take_statistics();

 private:
  friend class Item;
  friend class Series;

  template <class T>
  static std::size_t bytes_of(std::size_t size) {
    static_assert(std::is_trivially_copyable_v<T>);
    if (size > std::numeric_limits<std::size_t>::max() / 4 / sizeof(T)) throw std::bad_alloc();
    return size * sizeof(T);
  }
  std::shared_ptr<void> allocate(std::size_t bytes);
  std::shared_ptr<detail::Handle> register_data(std::shared_ptr<void> owner, void* home, std::size_t bytes,
                                                std::string_view name);

  std::unique_ptr<detail::Runtime> runtime_;
};

}  // namespace ewald
