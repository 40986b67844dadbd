#include "codelets/bragg/index/periods.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/index/periods.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/bragg/index/periods_math.inc"

void scan_periods(const ScanPeriods::Params& params, const float* table, const ScanPeriods::Point* points,
                  float* peaks) {
  const op::ScalableTag<float> d;
  for (int i = 0; i < params.count; i += op::Lanes(d)) {
    const float* const x = table + params.first + i;
    const auto best =
        strongest_period(d, points, params.points, op::LoadU(d, x), op::LoadU(d, x + params.all_directions),
                         op::LoadU(d, x + 2 * params.all_directions));
    op::StoreU(best.power, d, peaks + i);
    op::StoreU(best.steps, d, peaks + params.count + i);
  }
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(scan_periods);

void ScanPeriods::cpu(const Params& params, In<float> table, In<Point> points, Out<float> peaks) {
  HWY_DYNAMIC_DISPATCH(scan_periods)(params, table.data, points.data, peaks.data);
}

}  // namespace ewald::bragg
#endif
