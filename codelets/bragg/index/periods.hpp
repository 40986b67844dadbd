#pragma once

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::bragg {

/// Seeks vectors of the real lattice without a cell: along one, the spots' projections are periodic (Steller,
/// Bolotovsky and Rossmann, J. Appl. Cryst. 30, 1036, 1997). The power of a period does not depend on the origin, so a
/// wrong beam centre hardly matters.
struct ScanPeriods {
  static constexpr char name[] = "bragg.scan_periods";
  static constexpr int lengths = 96, points_at_once = 4, directions_at_once = 64;

  /// A spot in reciprocal space, times the step between lengths. A weight of 0 pads the list.
  struct Point {
    float x, y, z, weight;
  };
  struct Params {
    int all_directions, first, count;  // The last two are multiples of directions_at_once.
    int points;                        // A multiple of points_at_once.
  };
  static Cost cost(const Params& params) { return Cost{5e-11, 1e-13} * (1.0 * lengths * params.count * params.points); }

  /// `table` is Index's. For each of its directions from `first` on, `peaks` gets the greatest |Σ exp(2πi q·v)|² past
  /// the peak about the origin, and then for each how many steps long that v is.
  static void cpu(const Params& params, In<float> table, In<Point> points, Out<float> peaks);
  static void cuda(Stream stream, const Params& params, In<float> table, In<Point> points, Out<float> peaks);
};

}  // namespace ewald::bragg
