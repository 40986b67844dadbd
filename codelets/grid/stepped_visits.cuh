// Visits of stepped spheres of a low degree, as most tasks in an orthorhombic cell are. Preparing a visit costs more
// than its points do, so a lane owns a short column in each of four layers, and skips the layers that the sphere
// misses.
#pragma once

#include <cstring>

#include "codelets/grid/tile_visit.cuh"

namespace ewald::grid {
namespace {

template <class Cases>
class SteppedVisits {
 public:
  static constexpr int rows = table_rows;
  static constexpr int layers = packed_layers;
  static constexpr int resident_blocks = 3;  // With four, registers spill and it is slower.

  __device__ __forceinline__ void add(const Job& job, const Tile& tile, const Image& image, int count,
                                      double (&points)[layers * rows]) {
    const int degree = stage(job, tile, image, count);
    __syncwarp();
    add_from<0>(job, degree, points);
  }

 private:
  static constexpr int middle_row = rows / 2;
  static constexpr int shifted_degree = 2;  // Past this, terms around another centre than the task's would cancel.
  static constexpr int early_degree = 4;    // Past this, the registers cannot hold all layers' factors.
  static constexpr int no_points = -1;
  static_assert(layers == visit_lanes && rows == 2 * visit_lanes);

  struct alignas(16) Head {
    double t[3];  // At the tile's first x and z, and at `middle_row`.
    const double* polynomial;
    std::uint32_t distances[rows / 2];  // Of the rows from the cell, 16 bits for each.
  };

  static __device__ __forceinline__ int distance_of(int step) { return max(step - 1, -step); }
  /// Of `count` steps from `first` on, the one that is nearest to the cell.
  static __device__ __forceinline__ int nearest(int first, int count) { return min(max(first, 0), first + count - 1); }

  static __device__ __forceinline__ int packed_row(const Footprint& task, int x, int z) {
    return meets_x(task, x) && task.packed_planes().contains(z) ? task.packed_index(x, z) : task.shape;
  }

  /// A visit's lanes tabulate x, y and the two halves of z. Each also looks at one layer, one plane and two rows.
  /// Returns the polynomial's degree, or `no_points` if the sphere misses this lane's layer.
  __device__ __forceinline__ int stage(const Job& job, const Tile& tile, const Image& image, int count) {
    const int lane = threadIdx.x % warp_size;
    const int part = lane % visit_lanes;
    const int visit = lane / visit_lanes;
    const Footprint& source = job.footprints[image.footprint];
    const Footprint task = load_whole(source);
    const int(&step)[3] = image.step;
    const PolynomialPart polynomial(job, task, part);
    shape_rows_[part][visit] = packed_row(task, step[0], step[2] + part);
    __syncwarp();
    int reaches[staged_visits];  // Of this lane's columns.
    unrolled<staged_visits>([&](int i) {
      reaches[i] = __ldg(job.shapes + static_cast<unsigned>(shape_rows_[lane / tile_x][i] + lane % tile_x));
    });

    const int axis = min(part, 2);
    const double unit = job.params.lattice.step[axis];
    const double first =
        (part == 0 ? step[0] : (part == 1 ? step[1] : step[2] + (part - 2) * table_rows)) - source.centre[axis];
    tabulate(-task.exponent * unit * unit, first, factors_[lane]);
    Head& head = heads_[visit];
    if (part == axis) {
      head.t[axis] = (first + (axis == 1 ? middle_row : 0)) * unit;
    } else {
      head.polynomial = polynomial.whole;
    }
    head.distances[part] = distance_of(step[1] + 2 * part) | distance_of(step[1] + 2 * part + 1) << 16;
    polynomial.store(part, polynomials_[visit]);
    unrolled<staged_visits>([&](int i) { reaches_[i][lane] = reaches[i]; });
    __syncwarp();

    const int nearest_x = nearest(step[0], tile.size[0]) - step[0];
    const int first_z = step[2] + part * layer_planes;
    const int nearest_z = nearest(first_z, layer_planes) - first_z;
    const int longest = reaches_[visit][nearest_z * tile_x + nearest_x] >> 8 * part & 0xFF;
    const bool is_met = visit < count && job.params.planes.contains(tile.origin[2] + part * layer_planes) &&
                        distance_of(nearest(step[1], tile.size[1])) < longest;
    return is_met ? task.degree + job.params.added_degree : no_points;
  }

  /// Takes the visits degree by degree. A ballot has a bit for each layer of each, so no branch waits for memory.
  template <int kDegree>
  __device__ __forceinline__ void add_from(const Job& job, int degree, double* points) const {
    constexpr unsigned all_layers = (1 << layers) - 1;
#pragma unroll 1
    for (unsigned met = __ballot_sync(whole_warp, degree == kDegree); met != 0;) {
      const unsigned visit = static_cast<unsigned>(warp_size - 1 - __clz(met)) / layers;
      add_visit<kDegree>(job, visit, met >> visit * layers, points);
      met &= ~(all_layers << visit * layers);
    }
    if constexpr (kDegree < Cases::degree) add_from<kDegree + 1>(job, degree, points);
  }

  template <int kDegree>
  __device__ __forceinline__ void add_visit(const Job& job, unsigned visit, unsigned met, double* points) const {
    constexpr bool shifts = kDegree <= shifted_degree;
    constexpr bool loads_early = kDegree <= early_degree;
    const unsigned lane = threadIdx.x % warp_size;
    const int x = lane % tile_x;
    const int z = lane / tile_x;
    const double(&unit)[3] = job.params.lattice.step;
    const Head& head = heads_[visit];
    const auto* const factors = factors_ + visit * visit_lanes;
    const unsigned reaches = reaches_[visit][lane];
    std::uint32_t distances[rows / 2];
    unrolled<rows / 2>([&](int i) { distances[i] = head.distances[i]; });
    const auto along_z = [&](int layer) { return factors[2 + layer / 2][layer % 2 * layer_planes + z]; };

    double in_plane[triangle_count(kDegree)];
    contract_x<kDegree>(kDegree <= staged_degree ? polynomials_[visit] : head.polynomial,
                        fma(1.0 * x, unit[0], head.t[0]), in_plane);
    const double first_z = fma(1.0 * z, unit[2], head.t[2]);
    const double middle = head.t[1];
    const double along_x = factors[0][x];
    double2 along_rows[rows / 2];
    double of_layers[layers]{};
    const auto load_rows = [&] {
      unrolled<rows / 2>([&](int i) { along_rows[i] = reinterpret_cast<const double2*>(factors[1])[i]; });
    };
    if constexpr (shifts) shift_y<kDegree>(in_plane, middle, unit[1], along_x);
    if constexpr (loads_early) {
      load_rows();
      unrolled<layers>([&](int layer) { of_layers[layer] = along_z(layer); });
    }

    unrolled<layers>([&](int layer) {
      if ((met >> layer & 1) == 0) return;
      if (!loads_early) load_rows();
      const double scale = loads_early ? of_layers[layer] : along_z(layer);
      double along_y[kDegree + 1];
      contract_z<kDegree>(in_plane, layer == 0 ? first_z : fma(1.0 * layer * layer_planes, unit[2], first_z),
                          shifts ? scale : scale * along_x, along_y);
      const auto value_at = [&](int row) {
        if (shifts && row == middle_row) return along_y[0];
        const double y = shifts ? row - middle_row : fma(1.0 * (row - middle_row), unit[1], middle);
        double value = along_y[kDegree];
        unrolled<kDegree>([&](int k) { value = fma(value, y, along_y[kDegree - 1 - k]); });
        return value;
      };
      const unsigned reach_twice = __byte_perm(reaches, 0, 0x4040 + 0x101 * layer);
      unrolled<rows / 2>([&](int i) {
        add_within(distances[i], reach_twice, {value_at(2 * i), value_at(2 * i + 1)}, along_rows[i],
                   points + layer * rows + 2 * i);
      });
      __syncwarp();  // Without it the last branch is not predicated, and the loop's counters differ between lanes.
    });
  }

  /// Scales the polynomial, and rewrites it in steps from the middle row, which makes the rows' variables constants.
  template <int kDegree>
  static __device__ __forceinline__ void shift_y(double* in_plane, double middle, double unit, double scale) {
    unrolled<kDegree + 1>([&](int done) {
      repeat<kDegree, kDegree + 1>(kDegree - done + 1, [&](int lz) {
        const int top = kDegree - lz;
        repeat<kDegree, kDegree>(top - done, [&](int i) {
          double& lower = in_plane[triangle_index(top - 1 - i, lz)];
          lower = fma(in_plane[triangle_index(top - i, lz)], middle, lower);
        });
        in_plane[triangle_index(done, lz)] *= scale;
      });
      scale *= unit;
    });
  }

  /// Adds to those of two points whose distances are below the reach. Small whole numbers compare like the
  /// half-precision numbers with the same bits, and one instruction compares two of those.
  static __device__ __forceinline__ void add_within(unsigned distances, unsigned reach_twice, double2 values,
                                                    double2 factors, double* points) {
    // ptxas turns these branches into predicated instructions. Explicit predicates would become two selections each.
    asm("{ .reg .pred p, q; setp.lt.f16x2 p|q, %2, %3;"
        "@!p bra second; fma.rn.f64 %0, %4, %6, %0; second: @!q bra done; fma.rn.f64 %1, %5, %7, %1; done: }"
        : "+d"(points[0]), "+d"(points[1])
        : "r"(distances), "r"(reach_twice), "d"(values.x), "d"(values.y), "d"(factors.x), "d"(factors.y));
  }

  static __device__ __forceinline__ Footprint load_whole(const Footprint& source) {
    int4 words[sizeof(Footprint) / sizeof(int4)];
    unrolled<sizeof(Footprint) / sizeof(int4)>(
        [&](int i) { words[i] = __ldg(reinterpret_cast<const int4*>(&source) + i); });
    Footprint task;
    std::memcpy(&task, words, sizeof task);
    return task;
  }

  /// exp(a s²) for s from `first` on. The recurrence loses under 1e-13, if it is not steep and starts in range.
  static __device__ __forceinline__ void tabulate(double a, double first, double* factors) {
    const double exponent = a * first * first;
    if (a < -1 || exponent < short_exp::lowest) {
#pragma unroll 1
      for (int i = 0; i < table_rows; ++i) factors[i] = device_exp(a * (first + i) * (first + i));
      return;
    }
    double factor = device_exp(exponent);
    double ratio = device_exp(a * fma(2.0, first, 1.0));
    const double bend = device_exp(2 * a);
    unrolled<table_rows / 2>([&](int i) {
      const double next = factor * ratio;
      reinterpret_cast<double2*>(factors)[i] = {factor, next};
      ratio *= bend;
      factor = next * ratio;
      ratio *= bend;
    });
  }

  alignas(16) double factors_[warp_size][table_rows + 2];  // Padded, to spread the lanes over the banks.
  alignas(16) double polynomials_[staged_visits][staged_coefficients];
  Head heads_[staged_visits];
  alignas(16) int shape_rows_[layer_planes][staged_visits];
  std::uint32_t reaches_[staged_visits][warp_size + 1];  // Entries of packed tables; padded likewise.
};

}  // namespace
}  // namespace ewald::grid
