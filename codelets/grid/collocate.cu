// Tiles own their points: a warp holds 8 x 16 x 4 of them in registers, finds the tasks that reach it, and evaluates
// one exponential per lane for each. No point needs an exponential or an atomic of its own.
#include "codelets/grid/collocate.hpp"

#include "codelets/grid/device.cuh"

namespace ewald::grid {
namespace {

#include "codelets/grid/sphere_math.inc"

constexpr int tile_x = 8;
constexpr int tile_y = column_points;
constexpr int tile_z = layer_planes;
constexpr int block_warps = 4;
constexpr int unrolled_degree = 6;
static_assert(tile_x * tile_z == warp_size && tile_x + tile_y + tile_z <= warp_size);

struct Job {
  Collocate::Params params;
  int tiles[3];
  const std::int32_t* bin_starts;
  const Footprint* footprints;
  const std::int32_t* shapes;
  const Group* groups;
  double* out;  // One slab for each share.
  Pointers<const double, max_chunks> polynomials;
};

/// A periodic image of a task, or of a range of them, with the tile's first point in that image's indices.
struct alignas(16) Image {
  int first;
  int origin[3];
};

struct alignas(16) Visit {
  Footprint task;  // Its cell is replaced by the step of the tile's first point.
  const double* polynomial;
};

struct alignas(16) WarpMemory {
  double t[warp_size];  // Along y, then x, then z.
  double factor[warp_size];
  Visit visits[warp_size];
  Image queue[2 * warp_size];
  Image ranges[warp_size];
  int range_ends[warp_size];
};

__device__ __forceinline__ int tile_size(int axis) { return axis == 0 ? tile_x : (axis == 1 ? tile_y : tile_z); }

/// Steps between a tile and the cells from `first` to `last`, whose two faces both count as distance 0.
__device__ __forceinline__ int gap(int origin, int axis, int first, int last) {
  return max(0, max(origin - last - 1, first - (origin + tile_size(axis) - 1)));
}

/// Finds the images of tasks that may reach a tile. Batches of candidates are dealt out to the tile's warps in turn.
class Scanner {
 public:
  __device__ Scanner(const Job& job, const int (&origin)[3], int turn, int turns, WarpMemory& memory)
      : job_(job), origin_(origin), turn_(turn), turns_(turns), memory_(memory) {}

  /// Queues images until there is one for each lane, or none is left. Returns the length of the queue.
  __device__ int fill(int queued) {
    const int lane = threadIdx.x % warp_size;
    while (queued < warp_size && next_batch()) {
      const Image range = memory_.ranges[range_];
      const int index = batch_ + lane;
      const bool hit = index < range_end_ && reaches(job_.footprints[index], range);
      const unsigned hits = __ballot_sync(whole_warp, hit);
      if (hit) {
        memory_.queue[queued + __popc(hits & ((1U << lane) - 1))] = {
            index, {range.origin[0], range.origin[1], range.origin[2]}};
      }
      queued += __popc(hits);
      batch_ += turns_ * warp_size;
    }
    __syncwarp();
    return queued;
  }

 private:
  __device__ bool reaches(const Footprint& task, const Image& image) const {
    const int4 head = *reinterpret_cast<const int4*>(&task);
    const int cell[3] = {head.x, head.y, head.z};
    float square = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const float steps = gap(image.origin[axis], axis, cell[axis], cell[axis]);
      square += job_.params.bins.weight[axis] * steps * steps;
    }
    return square <= __int_as_float(head.w);
  }

  __device__ bool next_batch() {
    while (batch_ >= range_end_) {
      while (pending_ == 0) {
        if (!list_ranges()) return false;
      }
      range_ = __ffs(pending_) - 1;
      pending_ &= pending_ - 1;
      const int first = memory_.ranges[range_].first;
      range_end_ = memory_.range_ends[range_];
      batch_ = first + turn_ * warp_size;
      turn_ = (turn_ - (range_end_ - first + warp_size - 1) / warp_size) & (turns_ - 1);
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
    return {cube_of(origin_[axis] - bins.extent[axis] - 1),
            cube_of(origin_[axis] + tile_size(axis) - 1 + bins.extent[axis])};
  }

  /// Each lane looks up one row of cubes in one image along x, whose tasks are consecutive.
  __device__ bool list_ranges() {
    const Bins& bins = job_.params.bins;
    const int(&period)[3] = job_.params.lattice.period;
    const Interval ys = cubes_in_reach(1);
    const Interval zs = cubes_in_reach(2);
    const Interval images{floor_divide(origin_[0] - bins.extent[0] - 1, period[0]),
                          floor_divide(origin_[0] + tile_x - 1 + bins.extent[0], period[0])};
    if (next_z_ >= zs.size()) return false;
    const int lane = threadIdx.x % warp_size;
    const int layer_rows = images.size() * ys.size();
    const int row = (next_row_ + lane) % layer_rows;
    const int cube[3] = {0, ys.lo + row / images.size(), zs.lo + next_z_ + (next_row_ + lane) / layer_rows};
    next_z_ += (next_row_ + warp_size) / layer_rows;
    next_row_ = (next_row_ + warp_size) % layer_rows;

    Image range{0, {origin_[0] - (images.lo + row % images.size()) * period[0]}};
    int first_bin = 0;
    float room = bins.bound;
    for (int axis = 2; axis > 0; --axis) {
      const int image = floor_divide(cube[axis], bins.count[axis]);
      const int bin = cube[axis] - image * bins.count[axis];
      range.origin[axis] = origin_[axis] - image * period[axis];
      first_bin = (first_bin + bin) * bins.count[axis - 1];
      const float steps = gap(range.origin[axis], axis, bin << bins.shift, ((bin + 1) << bins.shift) - 1);
      room -= bins.weight[axis] * steps * steps;
    }
    const int reach = static_cast<int>(fminf(bins.extent[0], sqrtf(fmaxf(room, 0) / bins.weight[0]) + 0.5F));
    const int lo = max(range.origin[0] - reach - 1, 0);
    const int hi = min(range.origin[0] + tile_x - 1 + reach, period[0] - 1);
    int end = 0;
    if (cube[2] <= zs.hi && room >= 0 && lo <= hi) {
      range.first = job_.bin_starts[bins.first + first_bin + (lo >> bins.shift)];
      end = job_.bin_starts[bins.first + first_bin + (hi >> bins.shift) + 1];
    }
    __syncwarp();
    memory_.ranges[lane] = range;
    memory_.range_ends[lane] = end;
    pending_ = __ballot_sync(whole_warp, range.first < end);
    __syncwarp();
    return true;
  }

  const Job& job_;
  const int (&origin_)[3];
  int turn_;  // Batches until this warp's next one.
  int turns_;
  WarpMemory& memory_;
  int next_z_ = 0;
  int next_row_ = 0;
  unsigned pending_ = 0;
  int range_ = 0;
  int range_end_ = 0;
  int batch_ = 0;
};

/// One bit for each point of the tile's column from step `lo` to `hi`.
__device__ __forceinline__ unsigned column_bits(int lo, int hi) {
  lo = max(lo, 0);
  hi = min(hi, tile_y - 1);
  return lo > hi ? 0 : (2U << hi) - (1U << lo);
}

/// The polynomial along y in this thread's column.
template <int kDegree>
__device__ __forceinline__ void contract_xz(const double* polynomial, int degree, double tx, double tz, double scale,
                                            double* along_y) {
#pragma unroll(kDegree == any_degree ? 1 : 8)
  for (int y = 0; y <= degree; ++y) {
    double in_plane = 0;
#pragma unroll(kDegree == any_degree ? 1 : 8)
    for (int z = degree - y; z >= 0; --z) {
      double in_row = __ldg(polynomial + monomial_index(degree - y - z, y, z));
#pragma unroll(kDegree == any_degree ? 1 : 8)
      for (int x = degree - y - z - 1; x >= 0; --x)
        in_row = fma(in_row, tx, __ldg(polynomial + monomial_index(x, y, z)));
      in_plane = z == degree - y ? in_row : fma(in_plane, tz, in_row);
    }
    along_y[y] = in_plane * scale;
  }
}

/// Adds to the points with a bit set; `weight` gives the Gaussian of each in turn. Halves that no lane needs are
/// skipped.
template <int kDegree, class Weigh>
__device__ __forceinline__ void add_column(const double* along_y, int degree, const WarpMemory& memory, unsigned bits,
                                           unsigned first_half, double (&points)[tile_y], Weigh weight) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (half == 0 ? first_half == 0 : !__any_sync(whole_warp, bits >> tile_y / 2)) continue;
#pragma unroll
    for (int y = half * tile_y / 2; y < (half + 1) * tile_y / 2; ++y) {
      double value = along_y[degree];
#pragma unroll(kDegree == any_degree ? 1 : 8)
      for (int l = degree - 1; l >= 0; --l) value = fma(value, memory.t[y], along_y[l]);
      const double gaussian = weight(y);
      if (bits >> y & 1) points[y] = fma(value, gaussian, points[y]);
    }
  }
}

__device__ __forceinline__ void add_visit(const Job& job, const int (&origin)[3], const Visit& visit,
                                          WarpMemory& memory, double (&points)[tile_y]) {
  const Lattice& lattice = job.params.lattice;
  const Footprint& task = visit.task;
  const int lane = threadIdx.x % warp_size;
  const int x = lane % tile_x;
  const int z = lane / tile_x;
  const bool stepped = task.rule == Rule::stepped;
  const bool in_box = task.box(0).contains(task.cell[0] + x) && task.box(2).contains(task.cell[2] + z);
  const int reach = stepped && in_box ? __ldg(job.shapes + task.shape_index(task.cell[0] + x, task.cell[2] + z)) : 0;

  const int axis = lane < tile_y ? 1 : (lane < tile_y + tile_x ? 0 : 2);
  const int point = lane < tile_y ? lane : x;
  const double t = (task.cell[axis] + point - task.centre[axis]) * lattice.step[axis];
  const double factor = exp(table_exponent(Tag{}, lattice, task, axis, t));
  __syncwarp();
  memory.t[lane] = t;
  memory.factor[lane] = factor;
  __syncwarp();
  const double tx = memory.t[tile_y + x];
  const double tz = memory.t[tile_y + tile_x + z];
  const double across = memory.factor[tile_y + x] * memory.factor[tile_y + tile_x + z];
  const int task_degree = task.degree + job.params.added_degree;

  if (stepped) {
    const unsigned bits = column_bits(1 - reach - task.cell[1], reach - task.cell[1]);
    const unsigned first_half = __ballot_sync(whole_warp, bits % (1U << tile_y / 2));
    with_degree<unrolled_degree, true>(task_degree, [&](auto compiled) {
      constexpr int kDegree = decltype(compiled)::value;
      const int degree = kDegree == any_degree ? task_degree : kDegree;
      double along_y[degree_capacity(kDegree) + 1];
      contract_xz<kDegree>(visit.polynomial, degree, tx, tz, across, along_y);
      add_column<kDegree>(along_y, degree, memory, bits, first_half, points, [&](int y) { return memory.factor[y]; });
    });
    return;
  }

  const SphereColumn<double> column = sphere_column(Tag{}, lattice, task, tx, tz);
  const Interval rows = lattice.window(task.mask, 1);
  unsigned bits = column_bits(max(static_cast<int>(column.lo) - task.cell[1], rows.lo - origin[1]),
                              min(static_cast<int>(column.hi) - task.cell[1], rows.hi - origin[1]));
  if (!in_box || !lattice.window(task.mask, 0).contains(origin[0] + x) ||
      !lattice.window(task.mask, 2).contains(origin[2] + z)) {
    bits = 0;
  }
  if (!__any_sync(whole_warp, bits)) return;
  const unsigned first_half = __ballot_sync(whole_warp, bits % (1U << tile_y / 2));
  double gaussian = column_gaussian(Tag{}, lattice, task, column, memory.t[first_half != 0 ? 0 : tile_y / 2]);
  const bool steep = task.rule == Rule::steep;
  with_degree<unrolled_degree, true>(steep ? any_degree : task_degree, [&](auto compiled) {
    constexpr int kDegree = decltype(compiled)::value;
    const int degree = kDegree == any_degree ? task_degree : kDegree;
    double along_y[degree_capacity(kDegree) + 1];
    contract_xz<kDegree>(visit.polynomial, degree, tx, tz, 1, along_y);
    add_column<kDegree>(along_y, degree, memory, bits, first_half, points, [&](int y) {
      if (kDegree == any_degree && steep) return column_gaussian(Tag{}, lattice, task, column, memory.t[y]);
      const double value = gaussian * memory.factor[y];
      gaussian *= across;
      return value;
    });
  });
}

__device__ __forceinline__ Visit prepare_visit(const Job& job, const Image& image) {
  Visit visit{job.footprints[image.first]};
  for (int axis = 0; axis < 3; ++axis) visit.task.cell[axis] = image.origin[axis] - visit.task.cell[axis];
  const Group& group = job.groups[visit.task.group];
  visit.polynomial = job.polynomials.at[group.chunk] + group.coefficients_of(visit.task.pair, job.params.added_degree);
  prefetch(visit.polynomial);
  prefetch(visit.polynomial + monomial_count(visit.task.degree + job.params.added_degree) - 1);
  return visit;
}

__global__ void __launch_bounds__(block_warps* warp_size, 5) collocate_kernel(const __grid_constant__ Job job) {
  __shared__ union {
    WarpMemory of_warp[block_warps];
    double points[block_warps][tile_y][warp_size];
  } shared;
  const Lattice& lattice = job.params.lattice;
  const int lane = threadIdx.x % warp_size;
  const int warp = threadIdx.x / warp_size;
  WarpMemory& memory = shared.of_warp[warp];
  const int tile = blockIdx.x;
  const int origin[3] = {tile % job.tiles[0] * tile_x, tile / job.tiles[0] % job.tiles[1] * tile_y,
                         job.params.planes.lo + tile / job.tiles[0] / job.tiles[1] * tile_z};

  double points[tile_y] = {};
  Scanner scanner(job, origin, blockIdx.y * block_warps + warp, gridDim.y * block_warps, memory);
  for (int queued = 0; (queued = scanner.fill(queued)) > 0;) {
    const int count = min(queued, warp_size);
    queued -= count;
    if (lane < count) memory.visits[lane] = prepare_visit(job, memory.queue[queued + lane]);
    __syncwarp();
    for (int i = 0; i < count; ++i) add_visit(job, origin, memory.visits[i], memory, points);
    __syncwarp();
  }

  __syncthreads();
#pragma unroll
  for (int y = 0; y < tile_y; ++y) shared.points[warp][y][lane] = points[y];
  __syncthreads();
  const int u0 = origin[0] + lane % tile_x;
  const int u2 = origin[2] + lane / tile_x;
  if (u0 >= lattice.stored[0] || u2 > job.params.planes.hi) return;
  const std::size_t plane = std::size_t{blockIdx.y} * job.params.planes.size() + (u2 - job.params.planes.lo);
  for (int y = warp; y < tile_y && origin[1] + y < lattice.stored[1]; y += block_warps) {
    double sum = 0;
    for (int w = 0; w < block_warps; ++w) sum += shared.points[w][y][lane];
    const bool exists = u0 < lattice.period[0] && origin[1] + y < lattice.period[1] && u2 < lattice.period[2];
    job.out[(plane * lattice.stored[1] + origin[1] + y) * lattice.stored[0] + u0] = exists ? sum : 0;
  }
}

__global__ void add_shares_kernel(const double* shares, int count, Out<double> slab) {
  const std::size_t i = thread_index();
  if (i >= slab.size) return;
  double sum = 0;
  for (int share = 0; share < count; ++share) sum += shares[share * slab.size + i];
  slab[i] = sum;
}

}  // namespace

void Collocate::cuda(Stream stream, const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints,
                     In<std::int32_t> shapes, In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch,
                     Out<double> slab) {
  const Job job{params,
                {static_cast<int>(blocks_for(params.lattice.stored[0], tile_x)),
                 static_cast<int>(blocks_for(params.lattice.stored[1], tile_y)),
                 static_cast<int>(blocks_for(params.planes.size(), tile_z))},
                bin_starts.data,
                footprints.data,
                shapes.data,
                groups.data,
                params.shares > 1 ? scratch.data : slab.data,
                Pointers<const double, max_chunks>(polynomials)};
  const dim3 blocks(job.tiles[0] * job.tiles[1] * job.tiles[2], params.shares);
  collocate_kernel<<<blocks, block_warps * warp_size, 0, stream>>>(job);
  if (params.shares > 1)
    add_shares_kernel<<<blocks_for(slab.size, 128), 128, 0, stream>>>(job.out, params.shares, slab);
}

}  // namespace ewald::grid
