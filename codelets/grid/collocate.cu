// Tiles own their points: a warp holds 8 x 8 x 16 or 8 x 16 x 4 of them in registers, finds the tasks that reach it,
// and tabulates each along the three axes. No point needs an exponential or an atomic of its own.
#include "codelets/grid/collocate.hpp"

#include "codelets/grid/general_visits.cuh"
#include "codelets/grid/stepped_visits.cuh"

namespace ewald::grid {
namespace {

template <class Visits>
constexpr int tile_planes = Visits::layers* layer_planes;

/// Tiles lie at fixed places, so that the slabs do not change the order of a point's terms.
template <class Visits>
__device__ __forceinline__ Tile tile_of_block(const Job& job) {
  constexpr int whole[3] = {tile_x, Visits::rows, tile_planes<Visits>};
  const int block = blockIdx.x;
  const int place[3] = {block % job.tiles[0], block / job.tiles[0] % job.tiles[1],
                        block / job.tiles[0] / job.tiles[1] + job.params.planes.lo / whole[2]};
  Tile tile;
  unrolled<3>([&](int axis) {
    tile.origin[axis] = place[axis] * whole[axis];
    tile.size[axis] = min(whole[axis], job.params.lattice.stored[axis] - tile.origin[axis]);
  });
  return tile;
}

/// Adds up what the block's warps hold of one layer.
template <int kRows>
__device__ __forceinline__ void write_layer(const Job& job, const Tile& tile, int layer,
                                            const double (&of_warps)[tile_warps][kRows][warp_size]) {
  const Lattice& lattice = job.params.lattice;
  const int lane = threadIdx.x % warp_size;
  const int u0 = tile.origin[0] + lane % tile_x;
  const int u2 = tile.origin[2] + layer * layer_planes + lane / tile_x;
  if (u0 >= lattice.stored[0] || !job.params.planes.contains(u2)) return;
  const std::size_t plane = std::size_t{blockIdx.y} * job.params.planes.size() + (u2 - job.params.planes.lo);
  for (int y = threadIdx.x / warp_size; y < tile.size[1]; y += tile_warps) {
    double sum = 0;
    for (int warp = 0; warp < tile_warps; ++warp) sum += of_warps[warp][y][lane];
    const int u1 = tile.origin[1] + y;
    const bool exists = u0 < lattice.period[0] && u1 < lattice.period[1] && u2 < lattice.period[2];
    double& point = job.out[(plane * lattice.stored[1] + u1) * lattice.stored[0] + u0];
    point = (job.params.is_first_pass() ? 0 : point) + (exists ? sum : 0);
  }
}

template <class Visits>
__global__ void __launch_bounds__(tile_warps* warp_size, Visits::resident_blocks)
    collocate_kernel(const __grid_constant__ Job job) {
  __shared__ union {
    struct {
      ScanMemory scan;
      Visits visits;
    } of_warp[tile_warps];
    double layer[tile_warps][Visits::rows][warp_size];
  } shared;
  const int lane = threadIdx.x % warp_size;
  const int warp = warp_index();
  ScanMemory& scan = shared.of_warp[warp].scan;
  const Tile tile = tile_of_block<Visits>(job);

  double points[Visits::layers * Visits::rows] = {};
  const Residue share{job.params.shares.lo + static_cast<int>(blockIdx.y), __ffs(job.params.share_count) - 1};
  Scanner scanner(job, tile, share, warp, scan);
  for (int queued = 0; (queued = scanner.fill(queued)) > 0;) {
    const int count = min(queued, staged_visits);
    queued -= count;
    const Image image = scan.queue[queued + min(lane / visit_lanes, count - 1)];
    shared.of_warp[warp].visits.add(job, tile, image, count, points);
    __syncwarp();
  }

  unrolled<Visits::layers>([&](int layer) {
    __syncthreads();
    unrolled<Visits::rows>([&](int y) { shared.layer[warp][y][lane] = points[layer * Visits::rows + y]; });
    __syncthreads();
    write_layer(job, tile, layer, shared.layer);
  });
}

template <class Visits>
void launch(Stream stream, Job job) {
  const Collocate::Params& params = job.params;
  job.tiles[0] = static_cast<int>(blocks_for(params.lattice.stored[0], tile_x));
  job.tiles[1] = static_cast<int>(blocks_for(params.lattice.stored[1], Visits::rows));
  const int along_z = params.planes.hi / tile_planes<Visits> - params.planes.lo / tile_planes<Visits> + 1;
  const dim3 blocks(job.tiles[0] * job.tiles[1] * along_z, params.shares.size());
  collocate_kernel<Visits><<<blocks, tile_warps * warp_size, 0, stream>>>(job);
}

}  // namespace

void Collocate::cuda(Stream stream, const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints,
                     In<std::int32_t> shapes, In<Group> groups, Many<In<double>> polynomials,
                     Scratch<double> /*scratch*/, Out<double> slabs) {
  const Job job{params,
                bin_starts.data,
                footprints.data,
                shapes.data,
                groups.data,
                slabs.data,
                Pointers<const double, max_chunks>(polynomials)};
  with_compiled_cases(params.lattice, params.variety, params.added_degree, [&](auto cases) {
    using Cases = decltype(cases);
    launch<std::conditional_t<Cases::spheres, GeneralVisits<Cases>, SteppedVisits<Cases>>>(stream, job);
  });
}

}  // namespace ewald::grid
