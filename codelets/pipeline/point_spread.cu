#include "codelets/core/cuda.cuh"
#include "codelets/pipeline/point_spread.hpp"

namespace ewald::pipeline {
namespace {

__global__ void point_spread_kernel(PointSpread::Params params, In<double> image, Out<double> spread) {
  const std::size_t i = thread_index();
  if (i < image.size) spread[i] = params.spread_to(i, image.data);
}

}  // namespace

void PointSpread::cuda(Stream stream, const Params& params, In<double> image, Out<double> spread) {
  point_spread_kernel<<<blocks_for(image.size, 256), 256, 0, stream>>>(params, image, spread);
}

}  // namespace ewald::pipeline
