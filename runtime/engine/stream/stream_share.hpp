#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>

#include "runtime/engine/engine.hpp"

namespace ewald::detail {

/// Of batches, one arrives, one leaves, and two take turns at the kernels. Single units need more: the four whose
/// kernels are queued end together, and the GPU would wait for the host to answer.
constexpr std::size_t items_for_each_gpu(std::size_t batch) { return batch > 1 ? 4 : 8; }

/// What each feeder counts on. It has some of every kind of worker that there is.
inline Workers part_of(const Workers& workers, std::size_t feeders) {
  const auto part = [&](int count) { return count > 0 ? std::max(1, count / static_cast<int>(feeders)) : 0; };
  return {.cpu = part(workers.cpu), .cuda = part(workers.cuda), .host_only = part(workers.host_only)};
}

/// How many finished items may be running before a new one waits.
inline std::size_t max_items_for(const Workers& workers) {
  return 2 * static_cast<std::size_t>(workers.cpu + workers.host_only) + items_for_each_gpu(1) * workers.cuda;
}

/// Which kind of worker an item's tasks go to, where they have a choice.
enum class Side { any, core, gpu };

/// Shares the units of a series between GPUs and cores. It is told the time, and holds no lock.
class StreamShare {
 public:
  struct Offer {
    Side side = Side::any;
    std::size_t units = 0;
    std::size_t cores = 0;        // That are free for it. Splitting it over them ends it sooner.
    double longest_estimate = 0;  // A unit whose own estimate for a core is longer had better go to a GPU.
  };
  struct Outcome {
    Side side;
    std::size_t units;
    std::size_t leaves;
    double seconds_on_cores;
    double estimate_on_core;  // What its builder gave to Item::split.
    double predicted_on_core;
  };

  /// Unless `places` is set, every item may use every worker, and this only bounds how many are under way.
  StreamShare(Workers workers, bool places, std::size_t units);

  /// `host_seconds` is the time that cores have spent so far on tasks that no GPU can run, such as reading.
  Offer offer(std::size_t batch, double now, double host_seconds) const;
  void take(std::size_t units) { left_ -= units; }
  void begin(Side side, std::size_t units, std::size_t cores);
  void free_cores(std::size_t cores) { busy_cores_ -= cores; }
  void end(const Outcome& item, double now, double host_seconds);

 private:
  /// The end of the first items, which load kernels and allocate, and so say nothing of the rate.
  struct Start {
    double time, host_seconds;
  };

  /// What the GPUs have ended, and in what time.
  struct Yield {
    double units = 0, seconds = 0;
  };

  bool cores_pay() const;
  /// The first items, which fill the GPUs.
  std::size_t first_items() const { return std::size_t{4} * workers_.cuda; }
  std::optional<Offer> offer_to_core(double now, double host_seconds) const;

  Workers workers_;
  bool places_;
  std::size_t units_, left_;
  std::size_t running_units_ = 0, on_gpus_ = 0, busy_cores_ = 0;
  std::size_t ended_on_gpus_ = 0, units_since_start_ = 0;
  std::optional<Start> start_;
  Yield alone_, beside_cores_;
  double last_end_on_gpus_ = 0, taken_by_cores_ = 0;
  double best_pace_ = std::numeric_limits<double>::infinity();        // Seconds for one unit.
  double estimate_on_core_ = 0, predicted_on_core_ = 0, leaves_ = 0;  // Of one unit.
  std::optional<double> measured_on_core_;
};

}  // namespace ewald::detail
