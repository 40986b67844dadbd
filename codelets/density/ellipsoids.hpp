#pragma once

#include "codelets/core/cost.hpp"
#include "codelets/density/box.hpp"

namespace ewald::density {

/// height · exp(-t·form·t) at t = step - centre, wherever the exponent is at most `cutoff`. Steps count from `cell`.
struct Ellipsoid {
  std::int32_t cell[3];    // Counted from the box's first point, and within the period.
  std::int32_t extent[3];  // Its points have the steps -extent to extent + 1.
  double centre[3];
  double xx, yy, zz, xy, xz, yz;
  double height;
  double cutoff;
};

/// Adds anisotropic Gaussians to a slab. Each point gets them in an order that the slabs do not change.
struct Ellipsoids {
  static constexpr char name[] = "density.ellipsoids";
  struct Params {
    Box box;
    Span planes;
    std::int32_t extent;  // The largest along axis 2.
    double points;        // About how many they have in the slab.
  };
  static Cost cost(const Params& params) { return Cost::in_doubles(4e-9, 3e-11) * params.points; }
  /// The ellipsoids rise in cell[2]. `starts` has the first one for each plane of the period, and the end.
  static void cpu(const Params& params, In<Ellipsoid> ellipsoids, In<std::int32_t> starts, InOut<double> slab);
  static void cuda(Stream stream, const Params& params, In<Ellipsoid> ellipsoids, In<std::int32_t> starts,
                   InOut<double> slab);
};

}  // namespace ewald::density
