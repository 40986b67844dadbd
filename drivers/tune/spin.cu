#include "codelets/core/cuda.cuh"
#include "drivers/tune/spin.hpp"

namespace ewald::tune {
namespace {

__global__ void spin_kernel(std::int64_t steps, InOut<double> value) { value[0] = Spin::spin(value[0], steps); }

}  // namespace

void Spin::cuda(Stream stream, const Params& params, InOut<double> value) {
  spin_kernel<<<1, 1, 0, stream>>>(params.steps, value);
}

}  // namespace ewald::tune
