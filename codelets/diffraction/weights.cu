#include "codelets/diffraction/weights.hpp"

#include "codelets/core/cuda.cuh"

namespace ewald::diffraction {
namespace {

constexpr unsigned block_threads = 256;

__global__ void weights_kernel(In<double> weights, Out<ObservedPixel> observations) {
  const std::size_t i = thread_index();
  if (i < weights.size) observations[i] = observation_with_slope(weights[i]);
}

}  // namespace

void Weights::cuda(Stream stream, const Params& /*unused*/, In<double> weights, Out<ObservedPixel> observations) {
  weights_kernel<<<blocks_for(weights.size, block_threads), block_threads, 0, stream>>>(weights, observations);
}

}  // namespace ewald::diffraction
