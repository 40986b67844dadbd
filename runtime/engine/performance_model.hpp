#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>

namespace ewald::detail {

/// Predicts one codelet's time on one kind of worker: its own estimate, times a factor learnt from finished tasks.
/// StarPU's history models would instead try each new size ten times on every worker, however slow.
class PerformanceModel {
 public:
  static constexpr double min_factor = 1e-3, max_factor = 1e3;

  double predict(double estimate) const { return task_overhead + estimate * factor(); }

  void learn(double estimate, double seconds) {
    const double predicted = predict(estimate);
    if (estimate <= 0 || std::max(predicted, seconds) < 5 * task_overhead) return;  // Overhead says nothing of work.
    // One task moves the factor by a third at most: it may have been preempted, or have had to load its kernel.
    const double step = std::pow(std::clamp((seconds + task_overhead) / predicted, 1.0 / 3, 3.0), 0.25);
    set_factor(factor() * step);
    ++samples_;
  }

  double factor() const { return factor_.load(std::memory_order_relaxed); }
  void set_factor(double factor) {
    factor_.store(std::clamp(factor, min_factor, max_factor), std::memory_order_relaxed);
  }
  unsigned samples() const { return samples_; }

 private:
  static constexpr double task_overhead = 15e-6;
  std::atomic<double> factor_ = 1;
  std::atomic<unsigned> samples_ = 0;
};

}  // namespace ewald::detail
