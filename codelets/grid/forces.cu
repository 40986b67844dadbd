#include "codelets/grid/forces.hpp"

#include "codelets/grid/device.cuh"
#include "codelets/grid/pairs.hpp"

namespace ewald::grid {
namespace {

constexpr unsigned block_threads = 128;

/// A warp for each atom.
__global__ void forces_kernel(In<std::int64_t> first_terms, In<ForceTerm> terms,
                              const __grid_constant__ Pointers<const double, max_chunks> block_forces,
                              Out<double> forces) {
  const std::size_t atom = thread_index() / warp_size;
  const int lane = threadIdx.x % warp_size;
  if (3 * atom >= forces.size) return;
  double sum[3] = {};
  for (std::int64_t i = first_terms[atom] + lane; i < first_terms[atom + 1]; i += warp_size) {
    const double* const force = block_forces.at[terms[i].chunk] + std::size_t{3} * terms[i].index;
    for (int axis = 0; axis < 3; ++axis) sum[axis] += force[axis];
  }
  for (int axis = 0; axis < 3; ++axis) {
    for (int distance = 1; distance < warp_size; distance *= 2) {
      sum[axis] += __shfl_xor_sync(whole_warp, sum[axis], distance);
    }
    if (lane == 0) forces[3 * atom + axis] = sum[axis];
  }
}

}  // namespace

void Forces::cuda(Stream stream, const Params& /*unused*/, In<std::int64_t> first_terms, In<ForceTerm> terms,
                  Many<In<double>> block_forces, Out<double> forces) {
  const Pointers<const double, max_chunks> pointers(block_forces);
  const unsigned blocks = blocks_for(forces.size / 3 * warp_size, block_threads);
  forces_kernel<<<blocks, block_threads, 0, stream>>>(first_terms, terms, pointers, forces);
}

}  // namespace ewald::grid
