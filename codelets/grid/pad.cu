#include "codelets/grid/pad.hpp"

#include "codelets/core/cuda.cuh"

namespace ewald::grid {
namespace {

constexpr unsigned block_threads = 256;

/// A warp for each row.
__global__ void pad_kernel(const __grid_constant__ Lattice lattice, const double* potential, double* padded) {
  const std::size_t row = thread_index() / 32;
  if (row >= std::size_t(lattice.stored[1]) * lattice.stored[2]) return;
  const bool repeats = lattice.stored[0] >= lattice.period[0];
  for (int x = threadIdx.x % 32; x < lattice.pitch; x += 32) {
    const int source = repeats ? wrap(x, lattice.period[0]) : x;
    padded[row * lattice.pitch + x] = source < lattice.stored[0] ? potential[row * lattice.stored[0] + source] : 0;
  }
}

}  // namespace

void Pad::cuda(Stream stream, const Lattice& lattice, In<double> potential, Out<double> padded) {
  const unsigned blocks = blocks_for(std::size_t{32} * lattice.stored[1] * lattice.stored[2], block_threads);
  pad_kernel<<<blocks, block_threads, 0, stream>>>(lattice, potential.data, padded.data);
}

}  // namespace ewald::grid
