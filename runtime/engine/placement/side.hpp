// Which kinds of worker an item's tasks may use. The policy then picks the worker.
#pragma once

#include <cstddef>

namespace ewald::detail {

enum class Side { any, core, gpu };

/// Predictions are rough, and a core that is late holds up the whole graph.
inline constexpr double margin_for_cores = 1.25;
/// Twenty times StarPU's cost for a task.
inline constexpr double shortest_task = 0.3e-3;

/// An item's work, and the workers that it could go to.
struct Outlook {
  double on_core = 0;  // Seconds on one core.
  double on_gpus = 0;  // On all GPUs together, with the copies.
  std::size_t leaves = 1;
  int cpus = 0, gpus = 0;

  /// Busy cores cost the GPUs up to a tenth of their rate: they share caches, locks and often a physical core with the
  /// threads that drive them. So they must promise twice that.
  bool cores_pay() const { return cpus * on_gpus >= 0.2 * on_core; }
  /// Whether it is long enough for both kinds of worker to get tasks of a useful size.
  bool is_worth_sharing() const;
};

/// Predicted seconds until each kind of worker has ended the tasks that it has.
struct Backlog {
  double of_cores = 0, of_gpus = 0;
};

/// For an item that has the workers to itself: the GPUs, or any.
Side side_for_call(const Outlook& work);
/// For one of many short items under way. It goes whole to the side that ends it first, so that its data stay in one
/// place, and a slow core gets none that would end after the GPUs' last.
Side side_in_stream(const Outlook& work, const Backlog& backlog);

}  // namespace ewald::detail
