#include "codelets/core/cuda.cuh"
#include "tests/runtime/engine/balance.hpp"

namespace ewald::testing {
namespace {

/// One block takes the leaves in turn, so that the time is in proportion to their number.
__global__ void converge(std::size_t first, int steps, Out<double> values) {
  for (std::size_t i = threadIdx.x; i < values.size; i += blockDim.x) {
    double value = 0;
    for (int step = 0; step < steps; ++step) value = Converge::step(value, static_cast<double>(first + i));
    values[i] = value;
  }
}

}  // namespace

void Converge::cuda(Stream stream, const Params& params, Out<double> values) {
  converge<<<1, leaf, 0, stream>>>(params.first, params.gpu_steps, values);
}

}  // namespace ewald::testing
