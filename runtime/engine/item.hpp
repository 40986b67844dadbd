#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "codelets/core/cost.hpp"
#include "runtime/engine/codelet.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/future.hpp"

namespace ewald {

/// Consecutive leaves. A leaf is the smallest piece of work that the problem itself fixes.
struct Range {
  std::size_t first = 0;
  std::size_t count = 0;
  std::size_t end() const { return first + count; }
};

/// At most `parts` ranges, none empty, with nearly equal counts.
std::vector<Range> split_evenly(std::size_t leaves, std::size_t parts);

/// The tasks of one frame, shot or call. They run in any order that gives the result of running them as submitted.
/// The first error in a task goes to the item's future, its remaining tasks are skipped, and other items go on (but
/// one that reads a buffer which a failed task should have written gets the same error).
/// One thread builds an item; any number of threads may each build their own.
class Item {
 public:
  /// Waits while too many earlier items are still running, which bounds the memory of a stream.
  explicit Item(Engine& engine);
  /// Without finish(), as when a builder throws, skips the tasks that have not started and waits for the others.
  ~Item();
  Item(const Item&) = delete;
  Item& operator=(const Item&) = delete;

  Engine& engine() const { return engine_; }

  /// Lends an array, or a slice of one, until the item has run. It always counts as changed.
  template <class T>
  Buffer<const T> input(const Array<T>& array, std::string_view name) {
    return engine_.constant(array, name);
  }

  /// An input from a copy of the values, which are free again on return.
  template <class T>
  Buffer<const T> copy_in(std::span<const T> values, std::string_view name) {
    const Array<T> copy = engine_.array<T>(values.size());
    std::copy(values.begin(), values.end(), copy.begin());
    return input(copy, name);
  }

  /// A buffer that starts with the array's content and is back in the array when the future is ready. It goes home as
  /// soon as its own last task has run. Outputs must not overlap each other or an input.
  template <class T>
  Buffer<T> output(const Array<T>& array, std::string_view name) {
    Buffer<T> buffer{engine_.register_data(array.owner(), array.data(), array.size() * sizeof(T), name), array.size()};
    bring_home(buffer.handle());
    return buffer;
  }

  /// Chooses the kinds of worker for the item's later tasks: the GPUs, the cores or both. `whole` is the cost of all
  /// the leaves, copies included, and K the codelet that does most of it, whose measured times correct that estimate.
  /// Call it before `split`. Without it, each task may go to any worker.
  template <class K>
  void place(Cost whole, std::size_t leaves = 1) {
    place_like(K::name, whole, leaves);
  }
  /// Whether a GPU may take its later tasks.
  bool may_use_gpus() const;
  /// Whether it has been placed on the GPUs alone.
  bool keeps_to_gpus() const;

  /// Groups leaves into tasks, from the cost of all of them, the item's workers and the grain. Results must not depend
  /// on the grouping.
  std::vector<Range> split(Cost whole, std::size_t leaves);
  /// The same, for leaves that a GPU runs as a warp each. GPUs get large tasks, and the cores' shrink towards the end,
  /// so that all end together; submit them in this order. In a stream, where others keep the cores busy, there are few.
  std::vector<Range> split_tapered(Cost whole, std::size_t leaves);
  /// Says which leaves of `split_tapered` the later tasks work on. Those that were cut for cores then stay off the
  /// GPUs, where each would take as long as a large one.
  void set_leaves(const Range& leaves) { is_for_cores_ = first_for_cores_ && leaves.first >= *first_for_cores_; }
  /// Like split, for leaves of unequal work.
  std::vector<Range> split(Cost whole, std::span<const double> weights);

  /// Among ready tasks, those of higher priority start first. Applies to later submissions; initially 0.
  void set_priority(int priority) { priority_ = priority; }
  /// Tasks of one owner share data, from item to item too, so all those that go to GPUs go to the same one. Owners are
  /// dealt out to the GPUs in turn. Applies to later submissions, under a policy that predicts times; initially none.
  void set_owner(std::optional<std::size_t> owner) { owner_ = owner; }

  /// Submits codelet K with a Buffer for each view that it takes, or a range of them for a Many. Does not wait for
  /// it, but waits while too many tasks are queued.
  template <class K, class... B>
  void submit(const typename K::Params& params, const B&... buffers) {
    submit_call(std::make_unique<detail::TypedCall<K>>(params, buffers...), nullptr);
  }

  /// Submits a task whose parameters point to the caller's own memory, to a worker that can reach that memory.
  template <class K, class... B>
  void submit_near(const void* memory, const typename K::Params& params, const B&... buffers) {
    submit_call(std::make_unique<detail::TypedCall<K>>(params, buffers...), memory);
  }

  /// Ends submission, without waiting. Once the outputs are home, the thread that holds the future calls `result`. That
  /// may check them and throw. It must not wait: if more work is needed, it submits that and returns its future.
  template <class F>
  detail::FutureOf<F> finish(F result) {
    return {close(), std::move(result)};
  }
  Future<void> finish() {
    return finish([] {});
  }

 private:
  friend void prefer_gpus(Item& item);

  void keep_on_gpus();
  void place_like(std::string_view codelet, Cost whole, std::size_t leaves);
  void bring_home(const std::shared_ptr<detail::Handle>& handle);
  void submit_call(std::unique_ptr<detail::Call> call, const void* near);
  detail::Completion close();

  Engine& engine_;
  std::shared_ptr<detail::ItemState> state_;
  std::vector<std::shared_ptr<detail::Handle>> outputs_;
  int priority_ = 0;
  std::optional<std::size_t> owner_, first_for_cores_;
  bool is_for_cores_ = false;
};

}  // namespace ewald
