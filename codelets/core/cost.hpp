#pragma once

namespace ewald {

/// A codelet's estimate of its own seconds, on one core and on a GPU like the H100. The engine scales it to each GPU by
/// that one's properties, measures each codelet and corrects the estimate by a factor. So the estimate must be
/// proportional to the work, and only roughly to scale.
struct Cost {
  double cpu = 0;
  double cuda = 0;
  double fp64 = 0;  // The part of `cuda` that double-precision arithmetic takes, in which GPUs differ most.
  double link = 0;  // The part of `cuda` that copies take.

  /// For work that double-precision arithmetic bounds.
  static constexpr Cost in_doubles(double cpu, double cuda) { return {cpu, cuda, cuda}; }
  /// Double-precision operations, at a rate that tuned kernels sustain.
  static constexpr Cost of_flops(double flops) { return in_doubles(flops / 2e10, flops / 1e13); }
  /// Bytes read and written in the worker's own memory.
  static constexpr Cost of_bytes(double bytes) { return {bytes / 1.5e10, bytes / 2e12}; }
  /// Bytes that cross the link if the work runs on a GPU. For a whole item; a codelet's estimate leaves copies out.
  static constexpr Cost of_link(double bytes) { return {0, bytes / 3e10, 0, bytes / 3e10}; }

  friend constexpr Cost operator+(Cost a, Cost b) {
    return {a.cpu + b.cpu, a.cuda + b.cuda, a.fp64 + b.fp64, a.link + b.link};
  }
  friend constexpr Cost operator*(Cost a, double factor) {
    return {a.cpu * factor, a.cuda * factor, a.fp64 * factor, a.link * factor};
  }
};

}  // namespace ewald
