// Visits of any task: true spheres, and stepped ones beside them or of a high degree.
#pragma once

#include "codelets/grid/tile_visit.cuh"

namespace ewald::grid {
namespace {

constexpr int tile_y = column_points;
constexpr int tile_z = layer_planes;
static_assert(tile_y == 2 * table_rows);

/// One bit for each of `count` points that lies from `lo` to `hi`.
__device__ __forceinline__ unsigned bits_within(int lo, int hi, int count) {
  const auto from = [](int first) { return __funnelshift_lc(0, whole_warp, max(first, 0)); };
  return from(lo) & ~from(hi + 1) & ~from(count);
}

/// Where the row of a stepped sphere's table starts for the columns from `x` on in plane `z`.
__device__ __forceinline__ int shape_row(const Footprint& task, int x, int z) {
  return meets_x(task, x) && task.box(2).contains(z) ? task.shape_index(x, z) : task.shape;
}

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

struct VisitMemory {
  TableEntry tables[table_rows][warp_size + 1];  // Padded, to spread a column over the banks.
  alignas(16) double polynomials[staged_visits][staged_coefficients];
  Visit visits[staged_visits];
};

/// Four lanes share a visit: each tabulates its part, and describes one of the tile's planes.
template <class Cases>
__device__ __forceinline__ void stage_visit(const Job& job, const int (&origin)[3], const Image& image,
                                            VisitMemory& memory) {
  const Lattice& lattice = job.params.lattice;
  const int lane = threadIdx.x % warp_size;
  const int part = lane % visit_lanes;
  const Footprint& source = job.footprints[image.footprint];
  const Footprint task = source;
  const int(&step)[3] = image.step;
  const PolynomialPart polynomial(job, task, part);
  const int axis = part < 2 ? 1 : (part == 2 ? 0 : 2);  // Two lanes tabulate y.
  const double first = part < 2 ? step[1] + part * table_rows : (part == 2 ? step[0] : step[2]);
  const double centre = source.centre[axis];
  const double unit = lattice.step[axis];
  const TableExponent exponent(lattice, task, axis);
#pragma unroll 4
  for (int i = 0; i < table_rows; ++i) {
    const double t = (first + i - centre) * unit;
    memory.tables[i][lane] = {t, exponent.factor(Tag{}, t)};
  }
  polynomial.store(part, memory.polynomials[lane / visit_lanes]);

  Visit& visit = memory.visits[lane / visit_lanes];
  const bool stepped = Cases::is_stepped(task.rule == Rule::stepped);
  if (stepped) {
    visit.planes[part] = shape_row(task, step[0], step[2] + part);
  } else {
    const unsigned xs = bits_within(task.box(0).lo - step[0], task.box(0).hi - step[0], tile_x);
    const bool in_box = task.box(2).contains(step[2] + part);
    const auto window_bits = [&](int along) {
      const Interval window = lattice.window(task.mask, along);
      return bits_within(window.lo - origin[along], window.hi - origin[along],
                         along == 1 ? tile_y : (along == 0 ? tile_x : tile_z));
    };
    visit.planes[part] = in_box && (window_bits(2) >> part & 1) != 0 ? xs & window_bits(0) : 0;
    if (part == 0) visit.rows = window_bits(1);
    if (part == 0) visit.task = task;
  }
  // In a very skewed cell the scan lets far tasks through, which have no points here wherever they are.
  const auto y = static_cast<std::int16_t>(min(max(step[1], -2 * max_extent), 2 * max_extent));
  if (part == 0)
    visit.head = {polynomial.whole, static_cast<std::int16_t>(task.degree + job.params.added_degree), y, stepped};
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

  /// The polynomial along y, for any degree. One power of x less lies a whole degree earlier.
  __device__ __forceinline__ void contract_any(const double* polynomial, int degree, double scale,
                                               double* along_y) const {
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
      contract_any(polynomial, degree, scale, along_y);
    } else {
      double in_plane[triangle_count(kDegree)];
      contract_x<kDegree>(polynomial, x.t, in_plane);
      contract_z<kDegree>(in_plane, z.t, scale, along_y);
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

template <class Cases>
__device__ __forceinline__ void add_visit(const Job& job, int index, const VisitMemory& memory,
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

  if (Cases::is_stepped(head.stepped != 0)) {
    const int reach = __ldg(job.shapes + static_cast<unsigned>(visit.planes[z] + x));
    column.set_bits(bits_within(1 - reach - head.y, reach - head.y, tile_y));
    Cases::with_degree(head.degree, [&](auto compiled) {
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
  const bool steep = Cases::everything && task.rule == Rule::steep;
  const bool upright = Cases::everything && lattice.is_upright(head.degree);
  if (upright) {
    column.shift = y_shift(Tag{}, lattice, head.degree, sphere);
    column.z.t += z_shift(Tag{}, lattice, head.degree, column.x.t);
  }
  Cases::with_degree(steep || upright ? any_degree : head.degree, [&](auto compiled) {
    add(compiled, 1, [&](const TableEntry& entry) {
      if (decltype(compiled)::value == any_degree && steep)
        return column_gaussian(Tag{}, lattice, task, sphere, entry.t);
      const double value = gaussian * entry.factor;
      gaussian *= across;
      return value;
    });
  });
}

template <class Cases>
class GeneralVisits {
 public:
  static constexpr int rows = tile_y;
  static constexpr int layers = 1;
  static constexpr int resident_blocks = 4;

  __device__ __forceinline__ void add(const Job& job, const Tile& tile, const Image& image, int count,
                                      double (&points)[rows]) {
    stage_visit<Cases>(job, tile.origin, image, memory_);
    __syncwarp();
#pragma unroll 1
    for (int i = 0; i < count; ++i) add_visit<Cases>(job, i, memory_, points);
  }

 private:
  VisitMemory memory_;
};

}  // namespace
}  // namespace ewald::grid
