#include "codelets/density/solvent.hpp"

#include "codelets/core/cuda.cuh"
#include "codelets/density/solvent_steps.hpp"

namespace ewald::density {
namespace {

constexpr unsigned block_threads = 256;

/// A warp for each image. Where spheres overlap, all their threads store the same value.
__global__ void envelope_kernel(const __grid_constant__ Envelope::Params params, In<Sphere> spheres,
                                In<Operation> operations, std::uint8_t* covered) {
  const std::size_t image = thread_index() / 32;
  if (image >= spheres.size * operations.size) return;
  cover(params, spheres[image % spheres.size], operations[image / spheres.size], threadIdx.x % 32, 32, covered);
}

__global__ void solvent_kernel(const __grid_constant__ Solvent::Params params, In<Offset> offsets,
                               const std::uint8_t* covered, Out<double> slab) {
  const Box& box = params.box;
  const std::size_t i = thread_index();
  if (i >= slab.size) return;
  const int z = params.first_plane + static_cast<int>(i / box.plane_size());
  slab[i] = is_solvent(box, offsets, covered, i % box.period[0], i / box.period[0] % box.period[1], z) ? 1 : 0;
}

}  // namespace

void Envelope::cuda(Stream stream, const Params& params, In<Sphere> spheres, In<Operation> operations,
                    Out<std::uint8_t> covered) {
  fill_with_zeros(stream, covered);
  const unsigned blocks = blocks_for(32 * spheres.size * operations.size, block_threads);
  envelope_kernel<<<blocks, block_threads, 0, stream>>>(params, spheres, operations, covered.data);
}

void Solvent::cuda(Stream stream, const Params& params, In<Offset> offsets, In<std::uint8_t> covered,
                   Out<double> slab) {
  solvent_kernel<<<blocks_for(slab.size, block_threads), block_threads, 0, stream>>>(params, offsets, covered.data,
                                                                                     slab);
}

}  // namespace ewald::density
