#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>

namespace ewald::detail {

/// Predicts one codelet's time on one model of processor: its own estimate, times a factor learnt from finished tasks.
/// StarPU's history models would instead try each new size ten times on every worker, however slow.
class PerformanceModel {
 public:
  static constexpr double min_factor = 1e-3, max_factor = 1e3;
  static constexpr double task_overhead = 15e-6;

  double predict(double estimate) const { return task_overhead + estimate * factor(); }

  void learn(double estimate, double seconds) {
    const double predicted = predict(estimate);
    if (estimate <= 0 || std::max(predicted, seconds) < 5 * task_overhead) return;  // Overhead says nothing of work.
    // Small tasks among large ones are mostly overhead, and count for less.
    const double size = std::min(predicted, seconds);
    const double largest = std::max(size, 0.99 * largest_.load(std::memory_order_relaxed));
    largest_.store(largest, std::memory_order_relaxed);
    const double weight = largest > 0 ? size / largest : 1;
    // One task moves the factor by a third at most: it may have been preempted, or have had to load its kernel.
    const double step = std::pow(std::clamp((seconds + task_overhead) / predicted, 1.0 / 3, 3.0), 0.25 * weight);
    const double learnt = std::clamp(factor() * step, min_factor, max_factor);
    factor_.store(learnt, std::memory_order_relaxed);
    if (seconds >= long_task || learnt < sustained_factor()) sustained_.store(learnt, std::memory_order_relaxed);
    ++samples_;
  }

  double factor() const { return factor_.load(std::memory_order_relaxed); }
  /// For long work. Short tasks raise it not at all, since they may have been too small to fill a GPU.
  double sustained_factor() const { return sustained_.load(std::memory_order_relaxed); }
  void set_factor(double factor) { sustained_ = factor_ = first_ = std::clamp(factor, min_factor, max_factor); }
  /// For workers that were passed over as too slow. They may only have been disturbed, and would never show it.
  void forgive() {
    if (const double learnt = factor(); learnt > first_) factor_ = std::max<double>(first_, 0.99 * learnt);
  }
  unsigned samples() const { return samples_; }

 private:
  static constexpr double long_task = 0.5e-3;
  std::atomic<double> factor_ = 1, sustained_ = 1, first_ = 1;
  std::atomic<double> largest_ = 0;  // The seconds of the longest recent task.
  std::atomic<unsigned> samples_ = 0;
};

}  // namespace ewald::detail
