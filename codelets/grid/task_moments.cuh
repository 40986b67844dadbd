// A warp sums one task from its middle outwards: each lane takes a column in two mirrored planes, and walks it in
// both directions at once.
#pragma once

#include "codelets/grid/columns.cuh"
#include "codelets/grid/integrate.hpp"

namespace ewald::grid {
namespace {

constexpr int patch_x = 8;
constexpr int patch_z = warp_size / patch_x;
constexpr int table_size = 16;           // Distances from the cell along y and z; wider tasks are cut into parts.
constexpr int sums_pitch = patch_x + 1;  // Odd, to spread a warp's reads over the banks.

struct Job {
  Integrate::Params params;
  const std::int32_t* order;
  const Footprint* footprints;
  const std::int32_t* shapes;
  const Group* groups;
  const double* padded;   // From Params::first_plane on.
  const double* wrapped;  // The planes before that one, from 0 on.
  double* moments;
  std::uint32_t* shared_tickets;
  int warp_values = 0;      // Of shared memory.
  unsigned run_length = 0;  // Consecutive tasks that go to one block; fewer if the multiprocessors would lack work.
  unsigned own_tasks = 0;   // Of each block, in whole runs. The rest go to whichever warp is free.
};

/// For the steps -e and 1 + e, which are both at the distance e from the cell.
template <class T>
struct alignas(2 * sizeof(T)) Sides {
  T of[2];
};

__device__ __forceinline__ int step_at(int distance, int side) { return side == 0 ? -distance : 1 + distance; }

struct Plane {
  double t, factor;
  double inverse;             // Of the factor, for a true sphere.
  const double* first_point;  // Null outside the window.
};

/// Followed by y_powers[table_size][degree + 1] and sums[triangle_count(degree)][sums_pitch].
struct WarpMemory {
  Footprint task;
  Sides<std::uint32_t> rows[table_size];
  Plane planes[table_size][2];
  double x[patch_x];

  static constexpr int values(int degree) {
    return sizeof(WarpMemory) / sizeof(double) + 2 * table_size * (degree + 1) + triangle_count(degree) * sums_pitch;
  }
};

template <int kDegree, bool kStepped>
class TaskMoments {
 public:
  __device__ TaskMoments(const Job& job, WarpMemory& memory)
      : job_(job), lattice_(job.params.lattice), task_(memory.task), memory_(memory) {}

  __device__ __forceinline__ void run(double* moments) {
    if constexpr (by_lane) {
      unrolled<monomial_count(powers - 1)>([&](int k) { of_lane_[k] = 0; });
    } else {
      for_own_sums([&](int round, int /*unused*/) { each_power([&](int l) { moments_[round][l] = 0; }); });
    }
    for (int e1 = 0; e1 <= task_.extent[1]; e1 += table_size) {
      for (int e2 = 0; e2 <= task_.extent[2]; e2 += table_size) {
        __syncwarp();
        fill_tables(e1, e2);
        __syncwarp();
        for (int x = task_.box(0).lo; x <= task_.box(0).hi; x += warp_size) add_strips(x, e1, e2);
      }
    }
    if constexpr (by_lane) {
      write_lanes(moments);
    } else {
      write_own_sums(moments);
    }
  }

 private:
  static constexpr int powers = degree_capacity(kDegree) + 1;
  static constexpr int triangle = triangle_count(powers - 1);
  static constexpr int rounds = (triangle + warp_size - 1) / warp_size;
  /// Upright variables differ from lane to lane, so their powers cannot come from a table.
  static constexpr bool shifts = kDegree == any_degree && !kStepped;
  /// A lane has registers for all moments of a low degree, which are then summed once for the whole task.
  static constexpr bool by_lane = kStepped && powers <= 3;

  /// This lane's place along x.
  struct Strip {
    int step, column;
    bool present;
    double t, factor, inverse;
  };

  static __device__ int lane() { return threadIdx.x % warp_size; }
  __device__ int degree() const { return kDegree == any_degree ? task_.degree + job_.params.added_degree : kDegree; }
  __device__ Sides<double>* y_powers() const { return reinterpret_cast<Sides<double>*>(&memory_ + 1); }
  __device__ double* sums() const { return reinterpret_cast<double*>(y_powers() + table_size * (degree() + 1)); }

  template <class F>
  __device__ __forceinline__ void each_power(const F& function) const {
    repeat<kDegree, powers>(degree() + 1, function);
  }
  /// At the end, each power of y and z belongs to one lane.
  template <class F>
  __device__ __forceinline__ void for_own_sums(const F& function) const {
    repeat<kDegree, rounds>(rounds, [&](int round) {
      if (round * warp_size + lane() < triangle_count(degree())) function(round, round * warp_size + lane());
    });
  }

  __device__ __forceinline__ void fill_tables(int e1, int e2) const {
    static_assert(2 * table_size == warp_size);
    const int at = lane() / 2;
    const int side = lane() % 2;
    const int y = step_at(min(e1 + at, task_.extent[1]), side);
    const int u1 = wrap(task_.cell[1] + y, lattice_.period[1]);
    const bool has_row = kStepped || lattice_.window(task_.mask, 1).contains(u1);
    const double ty = coordinate(lattice_, task_, 1, y);
    double power = has_row ? TableExponent(lattice_, task_, 1).factor(Tag{}, ty) : 0;
    memory_.rows[at].of[side] = has_row ? u1 * lattice_.pitch : 0;
    each_power([&](int l) {
      y_powers()[at * (degree() + 1) + l].of[side] = power;
      power *= ty;
    });

    const int z = step_at(min(e2 + at, task_.extent[2]), side);
    const int u2 = wrap(task_.cell[2] + z, lattice_.period[2]);
    const bool has_plane = e2 + at <= task_.extent[2] && (kStepped || lattice_.window(task_.mask, 2).contains(u2));
    const double tz = coordinate(lattice_, task_, 2, z);
    const TableExponent exponent(lattice_, task_, 2);
    memory_.planes[at][side] = {tz, exponent.factor(Tag{}, tz), kStepped ? 0 : exponent.factor(Tag{}, -tz),
                                has_plane ? plane_at(u2) : nullptr};
  }

  __device__ __forceinline__ const double* plane_at(int plane) const {
    const int first = job_.params.first_plane;
    const std::size_t size = lattice_.padded_plane_size();
    return plane >= first ? job_.padded + (plane - first) * size : job_.wrapped + plane * size;
  }

  /// At the step x, or at the box's end for a lane beyond it.
  __device__ __forceinline__ Strip strip_at(int x) const {
    Strip strip;
    strip.step = min(x, task_.box(0).hi);
    strip.column = wrap(task_.cell[0] + strip.step, lattice_.period[0]);
    strip.present = x == strip.step && (kStepped || lattice_.window(task_.mask, 0).contains(strip.column));
    strip.t = coordinate(lattice_, task_, 0, strip.step);
    const TableExponent exponent(lattice_, task_, 0);
    strip.factor = exponent.factor(Tag{}, strip.t);
    strip.inverse = kStepped ? 0 : exponent.factor(Tag{}, -strip.t);
    return strip;
  }

  /// Adds the strips of up to a warp's number of steps from `first_x` on.
  __device__ __forceinline__ void add_strips(int first_x, int e1, int e2) {
    const int steps = min(warp_size, task_.box(0).hi + 1 - first_x);
    const Strip own = kStepped ? strip_at(first_x + lane()) : Strip{};  // One exponential serves all these strips.
#pragma unroll 1
    for (int first = 0; first < steps; first += patch_x) {
      const int source = first + lane() % patch_x;
      if constexpr (kStepped) {
        add_strip({first_x + source, __shfl_sync(whole_warp, own.column, source), source < steps,
                   coordinate(lattice_, task_, 0, first_x + source), __shfl_sync(whole_warp, own.factor, source), 0},
                  e1, e2);
      } else {
        add_strip(strip_at(first_x + source), e1, e2);
      }
    }
  }

  __device__ __forceinline__ void add_strip(const Strip& strip, int e1, int e2) {
    double in_plane[triangle];
    repeat<kDegree, triangle>(triangle_count(degree()), [&](int i) { in_plane[i] = 0; });
    const int planes = min(table_size, task_.extent[2] + 1 - e2);
    // A stepped sphere's reach is read one patch ahead.
    const int own_planes = kStepped && strip.present ? planes : 0;
    const int row_size = task_.row_size();
    const int first_entry = task_.entry_of(strip.step, e2);
    const auto reach_at = [&](int at) {
      return at < own_planes ? __ldg(job_.shapes + static_cast<unsigned>(first_entry + at * row_size)) : 0;
    };
    int next_reach = reach_at(lane() / patch_x);
#pragma unroll 1
    for (int at = lane() / patch_x; kStepped || at / patch_z * patch_z < planes; at += patch_z) {
      double along_y[2][powers];
      each_power([&](int l) { along_y[0][l] = along_y[1][l] = 0; });
      if constexpr (kStepped) {
        const int reach = min(next_reach - e1, table_size);
        if (!__any_sync(whole_warp, reach > 0)) break;
        next_reach = reach_at(at + patch_z);
        sum_stepped(strip, memory_.planes[at], reach, along_y);
      } else {
        if (!sum_sphere(strip, memory_.planes[at], e1, along_y)) continue;
      }
      unrolled<2>([&](int p) {
        double tz = memory_.planes[at][p].t;
        if (shifts) tz += z_shift(Tag{}, lattice_, degree(), strip.t);
        double power = kStepped ? memory_.planes[at][p].factor : 1;
        each_power([&](int lz) {
          repeat<kDegree, powers>(degree() + 1 - lz, [&](int ly) {
            in_plane[triangle_index(ly, lz)] = fma(along_y[p][ly], power, in_plane[triangle_index(ly, lz)]);
          });
          power *= tz;
        });
      });
    }
    if constexpr (by_lane) {
      add_to_lane(strip, in_plane);
    } else {
      add_to_moments(strip, in_plane);
    }
  }

  /// `value` gives the weighted potential for a plane, a side, a distance and its address. With `shifts`, `variable`
  /// gives the polynomial's variable along y for the first three.
  template <class Value, class Variable = std::nullptr_t>
  __device__ __forceinline__ void sum_columns(const Strip& strip, const Plane (&planes)[2], int count,
                                              double (&along_y)[2][powers], const Value& value,
                                              const Variable& variable = nullptr) const {
    const double* const columns[2] = {opaque_address(planes[0].first_point + strip.column),
                                      opaque_address(planes[1].first_point + strip.column)};
    const Sides<double>* const table = y_powers();
#pragma unroll(kDegree == any_degree || kDegree > 3 ? 1 : 2)
    for (int e = 0; e < count; ++e) {
      const Sides<std::uint32_t> rows = memory_.rows[e];
      double values[2][2];
      unrolled<4>([&](int i) { values[i / 2][i % 2] = value(i / 2, i % 2, e, columns[i / 2] + rows.of[i % 2]); });
      if constexpr (shifts) {
        unrolled<2>([&](int p) {
          const double y[2] = {variable(p, 0, e), variable(p, 1, e)};
          Sides<double> power = table[e * (degree() + 1)];
          each_power([&](int l) {
            along_y[p][l] = fma(values[p][0], power.of[0], fma(values[p][1], power.of[1], along_y[p][l]));
            power = {{power.of[0] * y[0], power.of[1] * y[1]}};
          });
        });
      } else {
        each_power([&](int l) {
          const Sides<double> power = table[e * (degree() + 1) + l];
          unrolled<2>([&](int p) {
            along_y[p][l] = fma(values[p][0], power.of[0], fma(values[p][1], power.of[1], along_y[p][l]));
          });
        });
      }
    }
  }

  /// Each lane leaves the loop at its own end.
  __device__ __forceinline__ void sum_stepped(const Strip& strip, const Plane (&planes)[2], int reach,
                                              double (&along_y)[2][powers]) const {
    constexpr int rows_at_once = powers <= 5 ? 2 : 1;  // Loaded before any is waited for.
    static_assert(table_size % rows_at_once == 0);
    const auto column = static_cast<unsigned>(strip.column);
    const double* const columns[2] = {opaque_address(planes[0].first_point + column),
                                      opaque_address(planes[1].first_point + column)};
    const Sides<std::uint32_t>* rows = memory_.rows;
    const Sides<double>* table = y_powers();
#pragma unroll 1
    for (int left = reach; left > 0; left -= rows_at_once) {
      double values[rows_at_once][2][2];
      unrolled<rows_at_once>([&](int k) {
        const Sides<std::uint32_t> row = *rows++;
        unrolled<4>([&](int i) { values[k][i / 2][i % 2] = k < left ? __ldg(columns[i / 2] + row.of[i % 2]) : 0; });
      });
      unrolled<rows_at_once>([&](int k) {
        each_power([&](int l) {
          const Sides<double> power = table[k * (degree() + 1) + l];
          unrolled<2>([&](int p) {
            along_y[p][l] = fma(values[k][p][0], power.of[0], fma(values[k][p][1], power.of[1], along_y[p][l]));
          });
        });
      });
      table += rows_at_once * (degree() + 1);
    }
    __syncwarp();
  }

  /// Returns whether any lane has points.
  __device__ __forceinline__ bool sum_sphere(const Strip& strip, const Plane (&planes)[2], int e1,
                                             double (&along_y)[2][powers]) const {
    SphereColumn<double> column[2];
    int first[2][2];  // The distance at which each side's points start, and their number.
    unsigned size[2];
    int count = 0;
    unrolled<2>([&](int p) {
      column[p] = sphere_column(Tag{}, lattice_, task_, strip.t, planes[p].t);
      const Interval own{static_cast<int>(column[p].lo), static_cast<int>(column[p].hi)};
      size[p] = strip.present && planes[p].first_point != nullptr ? max(own.size(), 0) : 0;
      first[p][0] = -own.hi - e1;
      first[p][1] = own.lo - 1 - e1;
      if (size[p] > 0) count = max(count, max(own.hi, 1 - own.lo) - e1);
    });
    count = min(warp_max(count), table_size);
    if (count <= 0 || lattice_.window(task_.mask, 1).empty()) return false;

    const auto exact = [&](int p, int side, int e) {
      return column_gaussian(Tag{}, lattice_, task_, column[p], coordinate(lattice_, task_, 1, step_at(e1 + e, side)));
    };
    double gaussian[2][2], ratio[2][2];
    unrolled<2>([&](int p) {
      ratio[p][0] = strip.inverse * planes[p].inverse;
      ratio[p][1] = strip.factor * planes[p].factor;
      gaussian[p][0] = exact(p, 0, 0);
      gaussian[p][1] = gaussian[p][0] * ratio[p][1];
    });
    if (e1 > 0) unrolled<2>([&](int p) { gaussian[p][1] = exact(p, 1, 0); });
    const auto value = [&](int p, int side, int e, const double* point) {
      const double weight = kDegree == any_degree && task_.rule == Rule::steep ? exact(p, side, e) : gaussian[p][side];
      gaussian[p][side] *= ratio[p][side];
      return (static_cast<unsigned>(e - first[p][side]) < size[p] ? __ldg(point) : 0) * weight;
    };
    sum_columns(strip, planes, count, along_y, value, [&](int p, int side, int e) {
      return coordinate(lattice_, task_, 1, step_at(e1 + e, side)) + y_shift(Tag{}, lattice_, degree(), column[p]);
    });
    return true;
  }

  __device__ __forceinline__ void add_to_lane(const Strip& strip, const double (&in_plane)[triangle]) {
    double power = strip.factor;
    each_power([&](int lx) {
      repeat<kDegree, powers>(powers - lx, [&](int ly) {
        repeat<kDegree, powers>(powers - lx - ly, [&](int lz) {
          double& moment = of_lane_[monomial_index(lx, ly, lz)];
          moment = fma(in_plane[triangle_index(ly, lz)], power, moment);
        });
      });
      power *= strip.t;
    });
  }

  /// Sums over the patch's planes with shuffles; then a lane for each power of y and z sums over x.
  __device__ __forceinline__ void add_to_moments(const Strip& strip, const double (&in_plane)[triangle]) {
    double* const by_x = sums();
    __syncwarp();
    repeat<kDegree, triangle>(triangle_count(degree()), [&](int i) {
      double sum = in_plane[i] + __shfl_xor_sync(whole_warp, in_plane[i], patch_x);
      sum += __shfl_xor_sync(whole_warp, sum, 2 * patch_x);
      if (lane() < patch_x) by_x[i * sums_pitch + lane()] = kStepped ? sum * strip.factor : sum;
    });
    if (lane() < patch_x) memory_.x[lane()] = strip.t;
    __syncwarp();
    for_own_sums([&](int round, int i) {
#pragma unroll(kDegree == any_degree || kDegree > 2 ? 2 : patch_x)
      for (int x = 0; x < patch_x; ++x) {
        double value = by_x[i * sums_pitch + x];
        const double t = memory_.x[x];
        each_power([&](int l) {
          moments_[round][l] += value;
          value *= t;
        });
      }
    });
  }

  __device__ __forceinline__ void write_lanes(double* moments) const {
    unrolled<monomial_count(powers - 1)>([&](int k) {
      const double sum = warp_sum(of_lane_[k]);
      if (lane() == 0) moments[k] = sum;
    });
  }

  __device__ __forceinline__ void write_own_sums(double* moments) const {
    for_own_sums([&](int round, int i) {
      // Among the monomials of the highest degree, y and z run through the triangle in its own order.
      const Monomial highest = monomial_at(monomial_count(degree() - 1) + i);
      each_power([&](int l) {
        if (l <= highest.power[0]) moments[monomial_index(l, highest.power[1], highest.power[2])] = moments_[round][l];
      });
    });
  }

  const Job& job_;
  const Lattice& lattice_;
  const Footprint& task_;
  WarpMemory& memory_;
  double moments_[rounds][powers];
  double of_lane_[by_lane ? monomial_count(powers - 1) : 1];
};

}  // namespace
}  // namespace ewald::grid
