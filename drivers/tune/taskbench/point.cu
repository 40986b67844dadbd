#include <algorithm>

#include "codelets/core/cuda.cuh"
#include "drivers/tune/taskbench/point.hpp"

namespace ewald::taskbench {
namespace {

constexpr unsigned block_size = 256;
constexpr unsigned max_blocks = 256;

struct Inputs {
  In<std::uint64_t> views[Point::max_inputs];
  std::size_t count;
};

__device__ std::uint64_t nanoseconds() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void point_kernel(Point::Params params, Inputs inputs, Out<std::uint64_t> output) {
  const std::uint64_t end = nanoseconds() + static_cast<std::uint64_t>(1e9 * params.seconds.cuda);
  std::uint64_t hash = params.number;
  for (std::size_t i = 0; i < inputs.count; ++i) {
    const In<std::uint64_t> input = inputs.views[i];
    hash = Point::with_input(hash, input[0], input[input.size - 1]);
  }
  for (std::size_t i = thread_index(); i < output.size; i += gridDim.x * blockDim.x) output[i] = hash + i;
  while (thread_index() == 0 && nanoseconds() < end) {
  }
}

}  // namespace

void Point::cuda(Stream stream, const Params& params, Many<In<std::uint64_t>> inputs, Out<std::uint64_t> output) {
  Inputs by_value{{}, inputs.size()};
  std::copy(inputs.begin(), inputs.end(), by_value.views);
  const unsigned blocks = std::min(blocks_for(output.size, block_size), max_blocks);
  point_kernel<<<blocks, block_size, 0, stream>>>(params, by_value, output);
}

}  // namespace ewald::taskbench
