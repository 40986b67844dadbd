#include "codelets/core/cuda.cuh"
#include "codelets/refine/cut.hpp"
#include "codelets/refine/cut_steps.hpp"

namespace ewald::refine {
namespace {

constexpr unsigned block = 8;  // The boxes are few and their loops differ, so they spread best in small blocks.

__global__ void cut_kernel(Cut::Params params, In<std::int32_t> image, In<CutBox> boxes, In<Disc> neighbours,
                           Out<std::int32_t> pixels, Out<Background> backgrounds) {
  const std::size_t i = thread_index();
  if (i >= boxes.size) return;
  const BoxCutter cutter(params, image, boxes[i], neighbours);
  if (blockIdx.y == 0) cutter.copy(pixels);
  if (blockIdx.y == 1) backgrounds[i] = cutter.fit();
}

}  // namespace

void Cut::cuda(Stream stream, const Params& params, In<std::int32_t> image, In<CutBox> boxes, In<Disc> neighbours,
               Out<std::int32_t> pixels, Out<Background> backgrounds) {
  cut_kernel<<<dim3(blocks_for(boxes.size, block), 2), block, 0, stream>>>(params, image, boxes, neighbours, pixels,
                                                                           backgrounds);
}

}  // namespace ewald::refine
