// Each thread holds a pixel, and each row of the grid a pass.
#include "codelets/core/cuda.cuh"
#include "codelets/diffraction/scalar.hpp"
#include "codelets/diffraction/spot_path.hpp"
#include "codelets/diffraction/spots.hpp"

namespace ewald::diffraction::scalar {
namespace {

#include "codelets/diffraction/spot_path.inc"

constexpr unsigned block_threads = 128;

template <bool IsPlain>
__global__ void __launch_bounds__(block_threads)
    spot_kernel(const __grid_constant__ Scene scene, const std::byte* crystal, const __grid_constant__ Targets targets,
                std::uint32_t count) {
  if (thread_index() >= count) return;
  const auto place = static_cast<std::uint32_t>(thread_index());
  const PixelAddress address = address_of(scene, targets.first_pixel + place);
  const PixelLanes pixel{scene.panel + address.panel, 1.0 * address.fast, 1.0 * address.slow, true, {place}};
  const TileSpots tile(scene.spots, crystal, tile_of(scene, address.panel, address.fast, address.slow));
  if constexpr (IsPlain) {
    sum_plain_spots(scene, tile, targets, pixel);
  } else {
    sum_moving_spots(scene, tile, targets, pixel, 1 + blockIdx.y);
  }
}

}  // namespace
}  // namespace ewald::diffraction::scalar

namespace ewald::diffraction {

void launch_spot_path(Stream stream, const Scene& scene, const std::byte* crystal, const Targets& targets,
                      std::uint32_t count) {
  using scalar::block_threads;
  using scalar::spot_kernel;
  const unsigned blocks = blocks_for(count, block_threads);
  spot_kernel<true><<<blocks, block_threads, 0, stream>>>(scene, crystal, targets, count);
  if (scene.passes > 1)
    spot_kernel<false><<<dim3(blocks, scene.passes - 1), block_threads, 0, stream>>>(scene, crystal, targets, count);
}

}  // namespace ewald::diffraction
