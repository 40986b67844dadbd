#include "codelets/core/cuda.cuh"
#include "codelets/core/thread_ops.hpp"
#include "damp.hpp"

namespace example {
namespace {

namespace op = ewald::thread_ops;
#include "damp_math.inc"

__global__ void damp_kernel(float b_factor, ewald::In<float> inv_d2, ewald::InOut<float> amplitude) {
  const std::size_t i = ewald::thread_index();
  if (i < amplitude.size) amplitude[i] = damp(op::Tag<float>{}, amplitude[i], inv_d2[i], b_factor);
}

}  // namespace

void Damp::cuda(ewald::Stream stream, const Params& params, ewald::In<float> inv_d2, ewald::InOut<float> amplitude) {
  damp_kernel<<<ewald::blocks_for(amplitude.size, 256), 256, 0, stream>>>(params.b_factor, inv_d2, amplitude);
}

}  // namespace example
