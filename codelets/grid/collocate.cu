// Tiles own their points: a warp holds 8 x 16 x 4 of them in registers, finds the tasks that reach it, and tabulates
// each along the three axes. No point needs an exponential or an atomic of its own.
#include "codelets/grid/collocate.hpp"

#include "codelets/grid/columns.cuh"

namespace ewald::grid {
namespace {

constexpr int tile_x = 8;
constexpr int tile_y = column_points;
constexpr int tile_z = layer_planes;
constexpr int block_warps = 4;
constexpr int staged_degree = 3;  // Polynomials up to this degree are read from shared memory.
constexpr int staged_coefficients = monomial_count(staged_degree);
constexpr int table_rows = 8;  // Entries that one lane computes: half of a tile's y, or its x, or its z.
constexpr int visit_lanes = 4;
constexpr int staged_visits = warp_size / visit_lanes;
static_assert(tile_x * tile_z == warp_size && tile_y == 2 * table_rows && tile_x == table_rows);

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

/// What every lane needs of every visit, in one load.
struct alignas(16) VisitHead {
  const double* polynomial;
  std::int16_t degree;
  std::int16_t y;  // The step of the tile's first row.
  std::int32_t stepped;
};

struct Visit {
  VisitHead head;
  Footprint task;
  /// For each plane of the tile: where its row of a stepped sphere's table starts, or for a true sphere one bit for
  /// each x within the box and the window.
  std::int32_t planes[tile_z];
  std::uint32_t rows;  // One bit for each y within the window.
};

struct alignas(16) TableEntry {
  double t, factor;
};

struct WarpMemory {
  TableEntry tables[table_rows][warp_size + 1];  // Padded, to spread a column over the banks.
  alignas(16) double polynomials[staged_visits][staged_coefficients];
  Visit visits[staged_visits];
  Image queue[warp_size + staged_visits];
  Image ranges[warp_size];
  int range_ends[warp_size];
};

__device__ __forceinline__ int tile_size(int axis) { return axis == 0 ? tile_x : (axis == 1 ? tile_y : tile_z); }

/// Steps between a tile and the cells from `first` to `last`, whose two faces both count as distance 0.
__device__ __forceinline__ int gap(int origin, int axis, int first, int last) {
  return max(0, max(origin - last - 1, first - (origin + tile_size(axis) - 1)));
}

/// Finds the images of tasks that may reach a tile. A share's tasks are dealt out to the tile's warps in turn.
class Scanner {
 public:
  __device__ Scanner(const Job& job, const int (&origin)[3], int turn, int turns, WarpMemory& memory)
      : job_(job), origin_(origin), turn_(turn), turns_(turns), memory_(memory) {}

  /// Queues images until there are enough to stage, or none is left. Returns the length of the queue.
  __device__ int fill(int queued) {
    const int lane = threadIdx.x % warp_size;
    while (queued < staged_visits && next_batch()) {
      const Image range = memory_.ranges[range_];
      const int index = batch_ + lane * turns_;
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
    return square <= __int_as_float(head.w) && (job_.params.is_only_pass() || job_.params.pairs.contains(task.pair));
  }

  __device__ bool next_batch() {
    while (batch_ >= range_end_) {
      while (pending_ == 0) {
        if (!list_ranges()) return false;
      }
      range_ = __ffs(pending_) - 1;
      pending_ &= pending_ - 1;
      range_end_ = memory_.range_ends[range_];
      batch_ = memory_.ranges[range_].first;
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
      range.first = Collocate::first_dealt(job_.bin_starts[bins.first + first_bin + (lo >> bins.shift)], turn_, turns_);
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
  int turn_;
  int turns_;
  WarpMemory& memory_;
  int next_z_ = 0;
  int next_row_ = 0;
  unsigned pending_ = 0;
  int range_ = 0;
  int range_end_ = 0;
  int batch_ = 0;
};

/// One bit for each of `count` points that lies from `lo` to `hi`.
__device__ __forceinline__ unsigned bits_within(int lo, int hi, int count) {
  return ((1U << min(max(hi + 1, 0), count)) - 1) & (whole_warp << min(max(lo, 0), count));
}

/// Four lanes share a visit: each tabulates its part, and describes one of the tile's planes.
template <class Known>
__device__ __forceinline__ void stage_visit(const Job& job, const int (&origin)[3], const Image& image,
                                            WarpMemory& memory) {
  const Lattice& lattice = job.params.lattice;
  const int lane = threadIdx.x % warp_size;
  const int part = lane % visit_lanes;
  const Footprint& source = job.footprints[image.first];
  const Footprint task = source;
  const int step[3] = {image.origin[0] - task.cell[0], image.origin[1] - task.cell[1], image.origin[2] - task.cell[2]};
  const Group& group = job.groups[task.group];
  const int added = job.params.added_degree;
  const double* const polynomial = job.polynomials.at[group.chunk] + group.coefficients_of(task.pair, added);
  const int count = monomial_count(task.degree + added);
  double coefficients[staged_coefficients / visit_lanes];
  unrolled<staged_coefficients / visit_lanes>([&](int i) {
    coefficients[i] = i * visit_lanes + part < count ? __ldg(polynomial + i * visit_lanes + part) : 0;
  });

  const int axis = part < 2 ? 1 : (part == 2 ? 0 : 2);
  const double first = part < 2 ? step[1] + part * table_rows : (part == 2 ? step[0] : step[2]);
  const double centre = source.centre[axis];
  const double unit = lattice.step[axis];
  const TableExponent exponent(lattice, task, axis);
#pragma unroll 4
  for (int i = 0; i < table_rows; ++i) {
    const double t = (first + i - centre) * unit;
    memory.tables[i][lane] = {t, exponent.factor(Tag{}, t)};
  }
  unrolled<staged_coefficients / visit_lanes>(
      [&](int i) { memory.polynomials[lane / visit_lanes][i * visit_lanes + part] = coefficients[i]; });

  Visit& visit = memory.visits[lane / visit_lanes];
  const bool stepped = Known::is_stepped(task.rule == Rule::stepped);
  const unsigned xs = bits_within(task.box(0).lo - step[0], task.box(0).hi - step[0], tile_x);
  const bool in_box = xs != 0 && task.box(2).contains(step[2] + part);
  if (stepped) {
    visit.planes[part] = in_box ? task.shape_index(step[0], step[2] + part) : task.shape;  // A table starts with zeros.
  } else {
    const auto window_bits = [&](int along) {
      const Interval window = lattice.window(task.mask, along);
      return bits_within(window.lo - origin[along], window.hi - origin[along], tile_size(along));
    };
    visit.planes[part] = in_box && (window_bits(2) >> part & 1) != 0 ? xs & window_bits(0) : 0;
    if (part == 0) visit.rows = window_bits(1);
    if (part == 0) visit.task = task;
  }
  // In a very skewed cell the scan lets far tasks through, which have no points here wherever they are.
  const auto y = static_cast<std::int16_t>(min(max(step[1], -2 * max_extent), 2 * max_extent));
  if (part == 0) visit.head = {polynomial, static_cast<std::int16_t>(task.degree + added), y, stepped};
}

/// This thread's column during one visit.
struct Column {
  const TableEntry* rows;  // Those of the second half follow those of the first in the next table column.
  TableEntry x, z;
  unsigned bits;
  bool halves[2];  // Whether any lane has points there.
  double shift;    // From t to an upright variable along y.

  __device__ __forceinline__ const TableEntry& row(int y) const {
    return rows[y % table_rows * (warp_size + 1) + y / table_rows];
  }
  __device__ __forceinline__ void set_bits(unsigned own) {
    bits = own;
    halves[0] = __any_sync(whole_warp, own % (1U << table_rows));
    halves[1] = __any_sync(whole_warp, own >> table_rows);
  }

  /// The polynomial along y.
  template <int kDegree>
  __device__ __forceinline__ void contract(const double* polynomial, double scale, double* along_y) const {
    unrolled<kDegree + 1>([&](int ly) {
      double in_plane = 0;
      repeat<kDegree, kDegree + 1>(kDegree - ly + 1, [&](int top_x) {
        const int lz = kDegree - ly - top_x;
        double in_row = polynomial[monomial_index(top_x, ly, lz)];
        repeat<kDegree, kDegree>(
            top_x, [&](int i) { in_row = fma(in_row, x.t, polynomial[monomial_index(top_x - 1 - i, ly, lz)]); });
        in_plane = top_x == 0 ? in_row : fma(in_plane, z.t, in_row);
      });
      along_y[ly] = in_plane * scale;
    });
  }

  /// The same for any degree. One power of x less lies a whole degree earlier.
  __device__ __forceinline__ void contract(const double* polynomial, int degree, double scale, double* along_y) const {
    for (int ly = 0; ly <= degree; ++ly) {
      double in_plane = 0;
      for (int lz = degree - ly; lz >= 0; --lz) {
        const double* coefficient = polynomial + monomial_index(degree - ly - lz, ly, lz);
        double in_row = 0;
#pragma unroll 4
        for (int l = degree, back = triangle_count(degree - 1); l >= ly + lz; coefficient -= back, back -= l--) {
          in_row = fma(in_row, x.t, __ldg(coefficient));
        }
        in_plane = fma(in_plane, z.t, in_row);
      }
      along_y[ly] = in_plane * scale;
    }
  }

  /// `weigh` turns each row's entry into the Gaussian there.
  template <int kDegree, class Weigh>
  __device__ __forceinline__ void add(const double* polynomial, int task_degree, double scale, double (&points)[tile_y],
                                      const Weigh& weigh) const {
    const int degree = kDegree == any_degree ? task_degree : kDegree;
    double along_y[degree_capacity(kDegree) + 1];
    if constexpr (kDegree == any_degree) {
      contract(polynomial, degree, scale, along_y);
    } else {
      contract<kDegree>(polynomial, scale, along_y);
    }
    unrolled<2>([&](int half) {
      if (!halves[half]) return;
      const int first = half * table_rows;
      double values[table_rows];
      unrolled<table_rows>([&](int i) { values[i] = along_y[degree]; });
      repeat<kDegree, kDegree>(degree, [&](int k) {
        unrolled<table_rows>([&](int i) {
          const double y = kDegree == any_degree ? row(first + i).t + shift : row(first + i).t;
          values[i] = fma(values[i], y, along_y[degree - 1 - k]);
        });
      });
      unrolled<table_rows>([&](int i) {
        const double gaussian = weigh(row(first + i));
        points[first + i] = fma(values[i], (bits >> (first + i) & 1) != 0 ? gaussian : 0, points[first + i]);
      });
    });
  }
};

template <class Known>
__device__ __forceinline__ void add_visit(const Job& job, int index, const WarpMemory& memory,
                                          double (&points)[tile_y]) {
  const Lattice& lattice = job.params.lattice;
  const Visit& visit = memory.visits[index];
  const VisitHead head = visit.head;
  const int x = threadIdx.x % tile_x;
  const int z = threadIdx.x % warp_size / tile_x;
  const int first = index * visit_lanes;
  Column column{&memory.tables[0][first], memory.tables[x][first + 2], memory.tables[z][first + 3]};
  const double across = column.x.factor * column.z.factor;
  const auto add = [&](auto compiled, double scale, const auto& weigh) {
    constexpr int kDegree = decltype(compiled)::value;
    constexpr bool staged = degree_capacity(kDegree) <= staged_degree;
    column.add<kDegree>(staged ? memory.polynomials[index] : head.polynomial, head.degree, scale, points, weigh);
  };

  if (Known::is_stepped(head.stepped != 0)) {
    const int reach = __ldg(job.shapes + static_cast<unsigned>(visit.planes[z] + x));
    column.set_bits(bits_within(1 - reach - head.y, reach - head.y, tile_y));
    Known::with_degree(head.degree, [&](auto compiled) {
      add(compiled, across, [](const TableEntry& entry) { return entry.factor; });
    });
    return;
  }

  const Footprint& task = visit.task;
  const SphereColumn<double> sphere = sphere_column(Tag{}, lattice, task, column.x.t, column.z.t);
  const unsigned rows = (visit.planes[z] >> x & 1) != 0 ? visit.rows : 0;
  column.set_bits(rows &
                  bits_within(static_cast<int>(sphere.lo) - head.y, static_cast<int>(sphere.hi) - head.y, tile_y));
  if (!column.halves[0] && !column.halves[1]) return;
  double gaussian = column_gaussian(Tag{}, lattice, task, sphere, column.rows[column.halves[0] ? 0 : 1].t);
  const bool steep = Known::everything && task.rule == Rule::steep;
  const bool upright = Known::everything && lattice.is_upright(head.degree);
  if (upright) {
    column.shift = y_shift(Tag{}, lattice, head.degree, sphere);
    column.z.t += z_shift(Tag{}, lattice, head.degree, column.x.t);
  }
  Known::with_degree(steep || upright ? any_degree : head.degree, [&](auto compiled) {
    add(compiled, 1, [&](const TableEntry& entry) {
      if (decltype(compiled)::value == any_degree && steep)
        return column_gaussian(Tag{}, lattice, task, sphere, entry.t);
      const double value = gaussian * entry.factor;
      gaussian *= across;
      return value;
    });
  });
}

template <class Known>
__global__ void __launch_bounds__(block_warps* warp_size, Known::spheres ? 4 : 5)
    collocate_kernel(const __grid_constant__ Job job) {
  __shared__ union {
    WarpMemory of_warp[block_warps];
    double points[block_warps][tile_y][warp_size];
  } shared;
  const Lattice& lattice = job.params.lattice;
  const int lane = threadIdx.x % warp_size;
  const int warp = warp_index();
  WarpMemory& memory = shared.of_warp[warp];
  const int tile = blockIdx.x;
  const int origin[3] = {tile % job.tiles[0] * tile_x, tile / job.tiles[0] % job.tiles[1] * tile_y,
                         job.params.planes.lo + tile / job.tiles[0] / job.tiles[1] * tile_z};

  double points[tile_y] = {};
  const int shares = job.params.share_count;
  Scanner scanner(job, origin, warp * shares + job.params.shares.lo + blockIdx.y, block_warps * shares, memory);
  for (int queued = 0; (queued = scanner.fill(queued)) > 0;) {
    const int count = min(queued, staged_visits);
    queued -= count;
    if (lane / visit_lanes < count) stage_visit<Known>(job, origin, memory.queue[queued + lane / visit_lanes], memory);
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < count; ++i) add_visit<Known>(job, i, memory, points);
    __syncwarp();
  }

  __syncthreads();
  unrolled<tile_y>([&](int y) { shared.points[warp][y][lane] = points[y]; });
  __syncthreads();
  const int u0 = origin[0] + lane % tile_x;
  const int u2 = origin[2] + lane / tile_x;
  if (u0 >= lattice.stored[0] || u2 > job.params.planes.hi) return;
  const std::size_t plane = std::size_t{blockIdx.y} * job.params.planes.size() + (u2 - job.params.planes.lo);
  for (int y = warp; y < tile_y && origin[1] + y < lattice.stored[1]; y += block_warps) {
    double sum = 0;
    for (int w = 0; w < block_warps; ++w) sum += shared.points[w][y][lane];
    const bool exists = u0 < lattice.period[0] && origin[1] + y < lattice.period[1] && u2 < lattice.period[2];
    double& point = job.out[(plane * lattice.stored[1] + origin[1] + y) * lattice.stored[0] + u0];
    point = (job.params.is_first_pass() ? 0 : point) + (exists ? sum : 0);
  }
}

}  // namespace

void Collocate::cuda(Stream stream, const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints,
                     In<std::int32_t> shapes, In<Group> groups, Many<In<double>> polynomials,
                     Scratch<double> /*scratch*/, Out<double> slabs) {
  const Job job{params,
                {static_cast<int>(blocks_for(params.lattice.stored[0], tile_x)),
                 static_cast<int>(blocks_for(params.lattice.stored[1], tile_y)),
                 static_cast<int>(blocks_for(params.planes.size(), tile_z))},
                bin_starts.data,
                footprints.data,
                shapes.data,
                groups.data,
                slabs.data,
                Pointers<const double, max_chunks>(polynomials)};
  const dim3 blocks(job.tiles[0] * job.tiles[1] * job.tiles[2], params.shares.size());
  with_repertoire(params.lattice, params.variety, params.added_degree, [&](auto known) {
    const auto kernel = collocate_kernel<decltype(known)>;
    kernel<<<blocks, block_warps * warp_size, 0, stream>>>(job);
  });
}

}  // namespace ewald::grid
