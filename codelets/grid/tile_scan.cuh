// How a warp of the GPU's collocation finds the tasks that reach its tile.
#pragma once

#include "codelets/grid/collocate.hpp"
#include "codelets/grid/columns.cuh"

namespace ewald::grid {
namespace {

/// A warp's lanes lie side by side along x, in each plane of a layer.
constexpr int tile_x = warp_size / layer_planes;
constexpr int tile_warps_shift = 2;
constexpr int tile_warps = 1 << tile_warps_shift;  // Of the block that owns a tile.
constexpr int staged_visits = 8;                   // Of tasks to a tile, which a warp prepares at once.
constexpr int scan_batches = 2;                    // Of a footprint for each lane, which a warp waits for together.
static_assert(tile_x == Collocate::tile_side && Collocate::order_period % (tile_warps * Collocate::max_shares) == 0);

/// The points that a block owns. A tile at the end of a level is smaller than the others.
struct Tile {
  int origin[3];
  int size[3];
};

struct Job {
  Collocate::Params params;
  const std::int32_t* bin_starts;
  const Footprint* footprints;
  const std::int32_t* shapes;
  const Group* groups;
  double* out;  // One slab for each share.
  Pointers<const double, max_chunks> polynomials;
  int tiles[2]{};  // Along x and y.
};

/// A periodic image of a task that reaches a tile, with the steps from its cell to the tile's first point.
struct alignas(16) Image {
  int footprint;
  int step[3];
};

/// A periodic image of consecutive tasks, with the tile's first point in that image's indices.
struct alignas(16) ImageRange {
  unsigned first;  // The warp's round in which they would start if all candidates were theirs.
  int origin[3];
};

struct ScanMemory {
  Image queue[scan_batches * warp_size + staged_visits];
  ImageRange ranges[warp_size];
  unsigned range_ends[warp_size];  // Among the candidates, which are numbered on through the ranges.
};

/// Finds the images of tasks that may reach a tile. A share's tasks go round-robin to the tile's warps.
class Scanner {
 public:
  __device__ Scanner(const Job& job, const Tile& tile, Residue share, int warp, ScanMemory& memory)
      : job_(job), tile_(tile), share_(share), warp_{warp, tile_warps_shift}, memory_(memory) {}

  /// Queues images until there are enough to stage, or none is left. Returns the length of the queue.
  __device__ int fill(int queued) {
    const int lane = threadIdx.x % warp_size;
    while (queued < staged_visits && has_candidates()) {
      Image images[scan_batches];
      float bounds[scan_batches];
      unrolled<scan_batches>([&](int i) {
        const unsigned number = min(next_ + i * warp_size + lane, end_ - 1);
        const ImageRange range = range_of(number);
        const int index = footprint_in(static_cast<int>(range.first + number));
        const int4 head = __ldg(reinterpret_cast<const int4*>(job_.footprints + index));  // The cell and the bound.
        images[i] = {index, {range.origin[0] - head.x, range.origin[1] - head.y, range.origin[2] - head.z}};
        bounds[i] = __int_as_float(head.w);
      });
      unrolled<scan_batches>([&](int i) {
        float square = 0;
        unrolled<3>([&](int axis) { square += weighted_gap(axis, images[i].step[axis], 1); });
        bool hit = square <= bounds[i] && next_ + lane < end_;
        if (!job_.params.is_only_pass()) {
          hit &= job_.params.sections.contains(job_.footprints[images[i].footprint].section);
        }
        const unsigned hits = __ballot_sync(whole_warp, hit);
        if (hit) memory_.queue[queued + __popc(hits & ((1U << lane) - 1))] = images[i];
        queued += __popc(hits);
        next_ += warp_size;
      });
    }
    __syncwarp();
    return queued;
  }

 private:
  __device__ int footprint_in(int round) const { return share_.in_round(warp_.in_round(round)); }
  __device__ unsigned round_from(int footprint) const { return warp_.round_from(share_.round_from(footprint)); }

  /// The square of the distance along one axis between some cells and the tile, which starts `step` after the first.
  /// Both faces of a cell count as distance 0.
  __device__ float weighted_gap(int axis, int step, int cells) const {
    const float steps = max(0, max(step - cells, 1 - tile_.size[axis] - step));
    return job_.params.bins.weight[axis] * steps * steps;
  }

  __device__ ImageRange range_of(unsigned candidate) const {
    int range = 0;  // With a pointer in its place, CUDA 13.0 merges the last two loads and finds the wrong range.
#pragma unroll
    for (int half = warp_size / 2; half > 0; half /= 2) {
      if (memory_.range_ends[range + half - 1] <= candidate) range += half;
    }
    return memory_.ranges[range];
  }

  __device__ bool has_candidates() {
    while (next_ >= end_) {
      if (!list_ranges()) return false;
    }
    return true;
  }

  /// Cubes along an axis are numbered on through the periodic images.
  __device__ Interval cubes_in_reach(int axis) const {
    const Bins& bins = job_.params.bins;
    const int period = job_.params.lattice.period[axis];
    const auto cube_of = [&](int cell) {
      const int image = floor_divide(cell, period);
      return image * bins.count[axis] + ((cell - image * period) >> bins.shift);
    };
    return {cube_of(tile_.origin[axis] - bins.extent[axis] - 1),
            cube_of(tile_.origin[axis] + tile_.size[axis] - 1 + bins.extent[axis])};
  }

  /// Each lane looks up one row of cubes in one image along x, whose tasks are consecutive.
  __device__ bool list_ranges() {
    const Bins& bins = job_.params.bins;
    const int(&period)[3] = job_.params.lattice.period;
    const Interval ys = cubes_in_reach(1);
    const Interval zs = cubes_in_reach(2);
    const Interval images{floor_divide(tile_.origin[0] - bins.extent[0] - 1, period[0]),
                          floor_divide(tile_.origin[0] + tile_.size[0] - 1 + bins.extent[0], period[0])};
    if (next_z_ >= zs.size()) return false;
    const int lane = threadIdx.x % warp_size;
    const int layer_rows = images.size() * ys.size();
    const int row = (next_row_ + lane) % layer_rows;
    const int cube[3] = {0, ys.lo + row / images.size(), zs.lo + next_z_ + (next_row_ + lane) / layer_rows};
    next_z_ += (next_row_ + warp_size) / layer_rows;
    next_row_ = (next_row_ + warp_size) % layer_rows;

    ImageRange range{0, {tile_.origin[0] - (images.lo + row % images.size()) * period[0]}};
    int first_bin = 0;
    float room = bins.bound;
    for (int axis = 2; axis > 0; --axis) {
      const int image = floor_divide(cube[axis], bins.count[axis]);
      const int bin = cube[axis] - image * bins.count[axis];
      range.origin[axis] = tile_.origin[axis] - image * period[axis];
      first_bin = (first_bin + bin) * bins.count[axis - 1];
      room -= weighted_gap(axis, range.origin[axis] - (bin << bins.shift), 1 << bins.shift);
    }
    const int reach = static_cast<int>(fminf(bins.extent[0], sqrtf(fmaxf(room, 0) / bins.weight[0]) + 0.5F));
    const int lo = max(range.origin[0] - reach - 1, 0);
    const int hi = min(range.origin[0] + tile_.size[0] - 1 + reach, period[0] - 1);
    unsigned count = 0;
    if (cube[2] <= zs.hi && room >= 0 && lo <= hi) {
      range.first = round_from(job_.bin_starts[bins.first + first_bin + (lo >> bins.shift)]);
      count = round_from(job_.bin_starts[bins.first + first_bin + (hi >> bins.shift) + 1]) - range.first;
    }
    unsigned end = count;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const unsigned before = __shfl_up_sync(whole_warp, end, distance);
      if (lane >= distance) end += before;
    }
    range.first -= end - count;
    __syncwarp();
    memory_.ranges[lane] = range;
    memory_.range_ends[lane] = end;
    next_ = 0;
    end_ = __shfl_sync(whole_warp, end, warp_size - 1);
    __syncwarp();
    return true;
  }

  const Job& job_;
  const Tile& tile_;
  Residue share_;
  Residue warp_;  // Among the rounds of the share.
  ScanMemory& memory_;
  int next_z_ = 0;
  int next_row_ = 0;
  unsigned next_ = 0;  // Candidates.
  unsigned end_ = 0;
};

}  // namespace
}  // namespace ewald::grid
