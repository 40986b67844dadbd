// A thread owns a point. Its block first picks out the ellipsoids whose boxes meet its tile.
#include "codelets/density/ellipsoids.hpp"

#include "codelets/core/cuda.cuh"
#include "codelets/core/thread_ops.hpp"

namespace ewald::density {
namespace {

namespace op = thread_ops;
#include "codelets/density/ellipsoid_math.inc"

constexpr int tile_side = 8;
constexpr int tile_planes = 4;
constexpr int threads = tile_side * tile_side * tile_planes;

__device__ bool meets(const Box& box, const Ellipsoid& e, const int (&origin)[3]) {
  for (int axis = 0; axis < 3; ++axis) {
    const int ahead = wrap(e.cell[axis] - e.extent[axis] - origin[axis], box.period[axis]);
    const int size = axis == 2 ? tile_planes : tile_side;
    if (ahead >= size && box.period[axis] - ahead >= 2 * e.extent[axis] + 2) return false;
  }
  return true;
}

/// Over all periodic images.
__device__ double value_at(const Box& box, const Ellipsoid& e, const int (&point)[3]) {
  const auto first = [&](int axis) {
    return wrap(point[axis] - e.cell[axis] + e.extent[axis], box.period[axis]) - e.extent[axis];
  };
  const op::Tag<double> d;
  double sum = 0;
  for (int z = first(2); z <= e.extent[2] + 1; z += box.period[2]) {
    for (int y = first(1); y <= e.extent[1] + 1; y += box.period[1]) {
      const Row row(e, y, z);
      for (int x = first(0); x <= e.extent[0] + 1; x += box.period[0]) {
        const double exponent = row.exponent(d, e, 1.0 * x);
        if (exponent <= e.cutoff) sum += gaussian(d, e, exponent);
      }
    }
  }
  return sum;
}

__global__ void __launch_bounds__(threads)
    ellipsoids_kernel(const __grid_constant__ Ellipsoids::Params params, In<Ellipsoid> ellipsoids,
                      const std::int32_t* starts, double* slab) {
  __shared__ unsigned hits[threads / 32];
  const Box& box = params.box;
  const int own = threadIdx.x;
  const int origin[3] = {int(blockIdx.x) * tile_side, int(blockIdx.y) * tile_side,
                         params.planes.first + int(blockIdx.z) * tile_planes};
  const int point[3] = {origin[0] + own % tile_side, origin[1] + own / tile_side % tile_side,
                        origin[2] + own / (tile_side * tile_side)};

  // The candidates are consecutive, but may wrap past the end of the list.
  const int total = static_cast<int>(ellipsoids.size);
  const int depth = min(2 * params.extent + 1 + tile_planes, box.period[2]);
  const int lowest = wrap(origin[2] - params.extent - 1, box.period[2]);
  const int beyond = lowest + depth - box.period[2];
  const int end = beyond > 0 ? total + starts[beyond] : starts[lowest + depth];
  double sum = 0;
  for (int first = starts[lowest]; first < end; first += threads) {
    const auto candidate = [&](int i) -> const Ellipsoid& { return ellipsoids[wrap(first + i, total)]; };
    const unsigned of_warp = __ballot_sync(~0U, first + own < end && meets(box, candidate(own), origin));
    __syncthreads();
    if (own % 32 == 0) hits[own / 32] = of_warp;
    __syncthreads();
    for (int warp = 0; warp < threads / 32; ++warp) {
      for (unsigned bits = hits[warp]; bits != 0; bits &= bits - 1) {
        sum += value_at(box, candidate(32 * warp + __ffs(bits) - 1), point);
      }
    }
  }
  const int plane = point[2] - params.planes.first;
  if (point[0] >= box.stored[0] || point[1] >= box.stored[1] || plane >= params.planes.count) return;
  slab[plane * box.plane_size() + std::size_t(point[1]) * box.stored[0] + point[0]] += sum;
}

}  // namespace

void Ellipsoids::cuda(Stream stream, const Params& params, In<Ellipsoid> ellipsoids, In<std::int32_t> starts,
                      InOut<double> slab) {
  const dim3 tiles(blocks_for(params.box.stored[0], tile_side), blocks_for(params.box.stored[1], tile_side),
                   blocks_for(params.planes.count, tile_planes));
  ellipsoids_kernel<<<tiles, threads, 0, stream>>>(params, ellipsoids, starts.data, slab.data);
}

}  // namespace ewald::density
