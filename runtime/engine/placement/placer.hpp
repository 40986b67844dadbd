#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string_view>

#include "runtime/engine/placement/models.hpp"
#include "runtime/engine/placement/side.hpp"
#include "runtime/engine/session/session.hpp"

namespace ewald::detail {

/// What has been decided for an item.
struct Placement {
  Side side = Side::any;
  bool is_in_stream = false;  // Other items keep the workers busy meanwhile.
  bool cores_pay = true;
  /// If the item was placed: its learnt times over their estimates.
  std::optional<double> core_factor, gpu_factor;
};

/// Chooses an item's side from the models and from what the workers have yet to do. Thread-safe.
class Placer {
 public:
  /// What one task adds to the backlog, in nanoseconds.
  struct Load {
    std::int64_t of_cores = 0, of_gpus = 0;
  };

  Placer(const Session& session, Models& models, const EngineOptions& options);

  /// The CPU workers that may take a task which a GPU could run.
  int competing_cores() const { return cpus_; }
  /// Whoever names a grain, or a policy without predictions, wants to see what that does with every worker.
  bool places() const { return places_; }

  /// A later call for one item can only take the cores away.
  void place(Placement& placement, std::string_view codelet, const Cost& whole, std::size_t leaves, bool has_tasks);
  void prefer_gpus(Placement& placement) const;
  /// From the estimate and the GPUs' properties alone.
  Outlook estimate(const Cost& whole, std::size_t leaves) const;
  /// About how many warps the GPUs run at once, on average.
  std::size_t warps_of_gpu() const;

  Load begin_task(const CodeletModels& models, const Cost& cost, bool may_use_core, bool may_use_gpu);
  void end_task(const Load& load);
  void begin_item() { ++items_; }
  void end_item() { --items_; }

 private:
  const std::vector<Gpu>& gpus_;
  Models& models_;
  const int cpus_;
  const bool places_;
  std::atomic<std::int64_t> of_cores_ = 0, of_gpus_ = 0;
  std::atomic<std::size_t> items_ = 0;  // Running, with tasks that a GPU could run.
};

}  // namespace ewald::detail
