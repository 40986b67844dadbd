#include "codelets/bragg/index/periods.hpp"
#include "codelets/core/cuda.cuh"
#include "codelets/core/thread_ops.hpp"

namespace ewald::bragg {
namespace {

namespace op = thread_ops;
#include "codelets/bragg/index/periods_math.inc"

constexpr int threads = ScanPeriods::directions_at_once;

__global__ void __launch_bounds__(threads)
    scan_periods(const ScanPeriods::Params params, const float* table, const ScanPeriods::Point* points, float* peaks) {
  const int i = static_cast<int>(thread_index());
  const float* const x = table + params.first + i;
  const Period<float> best = strongest_period(op::Tag<float>(), points, params.points, x[0], x[params.all_directions],
                                              x[2 * params.all_directions]);
  peaks[i] = best.power;
  peaks[params.count + i] = best.steps;
}

}  // namespace

void ScanPeriods::cuda(Stream stream, const Params& params, In<float> table, In<Point> points, Out<float> peaks) {
  scan_periods<<<params.count / threads, threads, 0, stream>>>(params, table.data, points.data, peaks.data);
}

}  // namespace ewald::bragg
