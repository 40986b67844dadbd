#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>

#include "runtime/engine/codelet.hpp"
#include "runtime/engine/placement/idle_workers.hpp"
#include "runtime/engine/placement/models.hpp"
#include "runtime/engine/record/recorder.hpp"
#include "runtime/engine/session/session.hpp"
#include "runtime/engine/tasks/item_state.hpp"
#include "runtime/engine/tasks/throttle.hpp"

namespace ewald::detail {

class Owners;

/// What a builder says of one task.
struct Directions {
  int priority = 0;
  std::optional<std::size_t> owner;
  bool is_for_cores = false;
  const void* near = nullptr;  // Memory that the worker must be able to reach.
};

/// Hands tasks to StarPU and follows each item to its end.
class Tasks {
 public:
  Tasks(const Session& session, Recorder& recorder, Models& models, Placer& placer);
  ~Tasks();
  Tasks(const Tasks&) = delete;
  Tasks& operator=(const Tasks&) = delete;

  std::shared_ptr<ItemState> open_item();
  void submit(const std::shared_ptr<ItemState>& item, std::unique_ptr<Call> call, const Directions& directions);
  void bring_home(const std::shared_ptr<ItemState>& item, const Handle& output);
  void close_item(ItemState& item);
  void wait_for_all() { items_.wait_until_empty(); }
  std::size_t items_running() { return items_.count(); }
  std::size_t most_items_running() const { return items_.limit(); }
  static const std::shared_ptr<ThreadItems>& of_this_thread();
  /// Readies StarPU for shutting down, which must come before this object's end.
  void drain();

 private:
  struct Codelet;
  struct Task;
  struct Where {
    bool cpu = false;
    bool cuda = false;
    std::optional<int> worker;
  };

  Codelet& codelet_of(const Call& call);
  Where where_to_run(const Call& call, const void* near, Side side) const;
  Submission describe(const Task& task, const Where& where, const Directions& directions);
  void end_one(ItemState& item);

  const Workers workers_;
  const std::vector<Gpu>& gpus_;
  const bool cores_copy_;  // Between NUMA nodes, which they cannot do while asleep.
  std::size_t gpu_bytes_;
  Recorder& recorder_;
  Models& models_;
  Placer& placer_;
  std::unique_ptr<Owners> owners_;  // Only if the engine places, under a policy that predicts times.
  IdleWorkers idle_;
  Throttle items_;
  Throttle queued_;
  std::atomic<std::uint64_t> items_opened_ = 0;
  std::atomic<std::uint64_t> tasks_submitted_ = 0;
  /// Two tasks that took their buffers in turns could each come to wait for the other. Threads that keep to their own
  /// buffers cannot, and share the lock.
  std::shared_mutex submission_;
  std::mutex codelets_mutex_;
  std::map<std::string, std::unique_ptr<Codelet>, std::less<>> codelets_;
};

}  // namespace ewald::detail
