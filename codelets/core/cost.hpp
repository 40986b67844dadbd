#pragma once

namespace ewald {

/// A codelet's estimate of its own seconds, on one core and on one data-centre GPU. The engine measures each codelet
/// and corrects its estimate by a factor, so the estimate must be proportional to the work and only roughly to scale.
struct Cost {
  double cpu = 0;
  double cuda = 0;

  /// Double-precision operations, at a rate that tuned kernels sustain.
  static constexpr Cost of_flops(double flops) { return {flops / 2e10, flops / 1e13}; }
  /// Bytes read and written in the worker's own memory.
  static constexpr Cost of_bytes(double bytes) { return {bytes / 1.5e10, bytes / 2e12}; }
  /// Bytes that cross the link if the work runs on a GPU. For Item::split; a codelet's estimate leaves copies out.
  static constexpr Cost of_link(double bytes) { return {0, bytes / 3e10}; }

  friend constexpr Cost operator+(Cost a, Cost b) { return {a.cpu + b.cpu, a.cuda + b.cuda}; }
  friend constexpr Cost operator*(Cost a, double factor) { return {a.cpu * factor, a.cuda * factor}; }
};

}  // namespace ewald
