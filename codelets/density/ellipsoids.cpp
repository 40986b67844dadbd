#include "codelets/density/ellipsoids.hpp"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/density/ellipsoids.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::density::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/density/ellipsoid_math.inc"

void add_row(const Box& box, const Ellipsoid& e, const Row& row, double* points) {
  const op::ScalableTag<double> d;
  const double discriminant = row.slope * row.slope - e.xx * (row.base - e.cutoff);
  if (discriminant < 0) return;
  const double middle = e.centre[0] - row.slope / e.xx;
  const double half = std::sqrt(discriminant) / e.xx + 1e-6;
  const int last = static_cast<int>(std::floor(middle + half));
  for (int x = static_cast<int>(std::ceil(middle - half)), count = 0; x <= last; x += count) {
    const int u = wrap(e.cell[0] + x, box.period[0]);
    count = std::max(1, std::min({last + 1 - x, box.stored[0] - u, static_cast<int>(op::Lanes(d))}));
    if (u >= box.stored[0]) continue;
    const auto values = gaussian(d, e, row.exponent(d, e, op::Iota(d, x)));
    op::StoreN(op::Add(op::LoadN(d, points + u, count), values), d, points + u, count);
  }
}

void add_ellipsoids(const Ellipsoids::Params& params, In<Ellipsoid> ellipsoids, double* slab) {
  const Box& box = params.box;
  for (const Ellipsoid& e : ellipsoids) {
    for (int z = -e.extent[2]; z <= e.extent[2] + 1; ++z) {
      const int plane = wrap(e.cell[2] + z, box.period[2]) - params.planes.first;
      if (plane < 0 || plane >= params.planes.count) continue;
      for (int y = -e.extent[1]; y <= e.extent[1] + 1; ++y) {
        const int row = wrap(e.cell[1] + y, box.period[1]);
        if (row >= box.stored[1]) continue;
        add_row(box, e, Row(e, y, z), slab + plane * box.plane_size() + std::size_t(row) * box.stored[0]);
      }
    }
  }
}

}  // namespace
}  // namespace ewald::density::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::density {

HWY_EXPORT(add_ellipsoids);

void Ellipsoids::cpu(const Params& params, In<Ellipsoid> ellipsoids, In<std::int32_t> /*starts*/, InOut<double> slab) {
  HWY_DYNAMIC_DISPATCH(add_ellipsoids)(params, ellipsoids, slab.data);
}

}  // namespace ewald::density
#endif
