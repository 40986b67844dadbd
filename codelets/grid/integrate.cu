// A warp sums one task from its middle outwards: each lane takes a column in two mirrored planes, and walks it in
// both directions at once. One block fills a multiprocessor and works through neighbouring tasks, so that most of the
// potential comes from its first-level cache.
#include "codelets/grid/integrate.hpp"

#include <algorithm>

#include "codelets/grid/columns.cuh"

namespace ewald::grid {
namespace {

constexpr int patch_x = 8;
constexpr int patch_z = warp_size / patch_x;
constexpr int table_size = 16;           // Distances from the cell along y and z; wider tasks are cut into parts.
constexpr int sums_pitch = patch_x + 1;  // Odd, to spread a warp's reads over the banks.
constexpr int longest_run = 64;
/// Of the tasks, in runs. Dealing out all would leave the multiprocessors idle for a quarter of the time.
constexpr double dealt_share = 0.7;

struct Job {
  Integrate::Params params;
  int warp_values;  // Of shared memory.
  const std::int32_t* order;
  const Footprint* footprints;
  const std::int32_t* shapes;
  const Group* groups;
  const double* padded;
  double* moments;
  std::uint32_t* shared_tickets;
  unsigned run_length = 0;  // Consecutive tasks that go to one block; fewer if the multiprocessors would lack work.
  unsigned own_tasks = 0;   // Of each block, in whole runs. The rest go to whichever warp is free.
};

/// For the steps -e and 1 + e, which are both at the distance e from the cell.
template <class T>
struct alignas(2 * sizeof(T)) Sides {
  T of[2];
};

__device__ __forceinline__ int step_at(int distance, int side) { return side == 0 ? -distance : 1 + distance; }

/// Keeps the compiler from taking an address apart again, which costs a loop four instructions for each load.
__device__ __forceinline__ const double* settled(const double* address) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(address));
#endif
  return address;
}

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
    for_own_sums([&](int round, int /*unused*/) { each_power([&](int l) { moments_[round][l] = 0; }); });
    for (int e1 = 0; e1 <= task_.extent[1]; e1 += table_size) {
      for (int e2 = 0; e2 <= task_.extent[2]; e2 += table_size) {
        __syncwarp();
        fill_tables(e1, e2);
        __syncwarp();
        for (int x = task_.box(0).lo; x <= task_.box(0).hi; x += patch_x) add_strip(x, e1, e2);
      }
    }
    for_own_sums([&](int round, int i) {
      // Among the monomials of the highest degree, y and z run through the triangle in its own order.
      const Monomial highest = monomial_at(monomial_count(degree() - 1) + i);
      each_power([&](int l) {
        if (l <= highest.power[0]) moments[monomial_index(l, highest.power[1], highest.power[2])] = moments_[round][l];
      });
    });
  }

 private:
  static constexpr int powers = degree_capacity(kDegree) + 1;
  static constexpr int triangle = triangle_count(powers - 1);
  static constexpr int rounds = (triangle + warp_size - 1) / warp_size;
  /// Upright variables differ from lane to lane, so their powers cannot come from a table.
  static constexpr bool shifts = kDegree == any_degree && !kStepped;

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
                                has_plane ? job_.padded + u2 * lattice_.padded_plane_size() : nullptr};
  }

  __device__ __forceinline__ void add_strip(int first_x, int e1, int e2) {
    Strip strip;
    strip.step = min(first_x + lane() % patch_x, task_.box(0).hi);
    strip.column = wrap(task_.cell[0] + strip.step, lattice_.period[0]);
    strip.present =
        first_x + lane() % patch_x == strip.step && (kStepped || lattice_.window(task_.mask, 0).contains(strip.column));
    strip.t = coordinate(lattice_, task_, 0, strip.step);
    const TableExponent exponent(lattice_, task_, 0);
    strip.factor = exponent.factor(Tag{}, strip.t);
    strip.inverse = kStepped ? 0 : exponent.factor(Tag{}, -strip.t);

    double in_plane[triangle];
    repeat<kDegree, triangle>(triangle_count(degree()), [&](int i) { in_plane[i] = 0; });
    const int planes = min(table_size, task_.extent[2] + 1 - e2);
    for (int first = 0; first < planes; first += patch_z) {
      const int at = first + lane() / patch_x;
      double along_y[2][powers];
      each_power([&](int l) { along_y[0][l] = along_y[1][l] = 0; });
      if constexpr (kStepped) {
        if (!sum_stepped(strip, memory_.planes[at], e1, e2 + at, along_y)) break;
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
    add_to_moments(strip, in_plane);
  }

  /// `value` gives the weighted potential for a plane, a side, a distance and its address. With `shifts`, `variable`
  /// gives the polynomial's variable along y for the first three.
  template <class Value, class Variable = std::nullptr_t>
  __device__ __forceinline__ void sum_columns(const Strip& strip, const Plane (&planes)[2], int count,
                                              double (&along_y)[2][powers], const Value& value,
                                              const Variable& variable = nullptr) const {
    const double* const columns[2] = {settled(planes[0].first_point + strip.column),
                                      settled(planes[1].first_point + strip.column)};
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

  /// These two return whether any lane has points.
  __device__ __forceinline__ bool sum_stepped(const Strip& strip, const Plane (&planes)[2], int e1, int e2,
                                              double (&along_y)[2][powers]) const {
    const bool present = strip.present && e2 <= task_.extent[2];
    const int reach = present ? __ldg(job_.shapes + task_.shape_index(strip.step, -e2)) - e1 : 0;
    const int count = min(warp_max(reach), table_size);
    if (count <= 0) return false;
    sum_columns(strip, planes, count, along_y, [&](int /*unused*/, int /*unused*/, int e, const double* point) {
      return e < reach ? __ldg(point) : 0;
    });
    return true;
  }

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

  const Job& job_;
  const Lattice& lattice_;
  const Footprint& task_;
  WarpMemory& memory_;
  double moments_[rounds][powers];
};

/// As many as the registers allow.
template <class Known>
constexpr int block_warps = Known::degree <= 4 && !Known::spheres ? 20 : 16;

/// A warp's next task, which may be past the last.
__device__ __forceinline__ unsigned take_task(const Job& job, unsigned& own_tickets) {
  unsigned task = 0;
  if (threadIdx.x % warp_size == 0) {
    const unsigned ticket = atomicAdd(&own_tickets, 1U);
    task = ticket < job.own_tasks
               ? (ticket / job.run_length * gridDim.x + blockIdx.x) * job.run_length + ticket % job.run_length
               : job.own_tasks * gridDim.x + atomicAdd(job.shared_tickets, 1U);
  }
  return __shfl_sync(whole_warp, task, 0);
}

template <class Known>
__global__ void __launch_bounds__(block_warps<Known>* warp_size, 1) integrate_kernel(const __grid_constant__ Job job) {
  extern __shared__ __align__(16) double shared[];
  __shared__ unsigned tickets;
  if (threadIdx.x == 0) tickets = 0;
  __syncthreads();
  WarpMemory& memory = *reinterpret_cast<WarpMemory*>(shared + warp_index() * job.warp_values);
  Footprint& task = memory.task;
  while (true) {
    const unsigned i = take_task(job, tickets);
    if (i >= unsigned(job.params.count)) return;
    __syncwarp();
    if (threadIdx.x % warp_size == 0) task = job.footprints[job.order[i]];
    __syncwarp();
    double* const moments = job.moments + job.groups[task.group].coefficients_of(task.pair, job.params.added_degree);
    const int degree = task.degree + job.params.added_degree;
    const bool is_rare = Known::everything && (task.rule == Rule::steep || job.params.lattice.is_upright(degree));
    Known::with_degree(is_rare ? any_degree : degree, [&](auto compiled) {
      if (Known::is_stepped(task.rule == Rule::stepped)) {
        if constexpr (Known::stepped) TaskMoments<decltype(compiled)::value, true>(job, memory).run(moments);
      } else {
        if constexpr (Known::spheres) TaskMoments<decltype(compiled)::value, false>(job, memory).run(moments);
      }
    });
  }
}

template <class Known>
void launch(Stream stream, Job job) {
  int device = 0;
  int multiprocessors = 0;
  check_cuda(cudaGetDevice(&device), "cudaGetDevice");
  check_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
             "cudaDeviceGetAttribute");
  const int warps = std::min(block_warps<Known>, shared_bytes_limit / (8 * job.warp_values));
  const int blocks = std::min(multiprocessors, job.params.count);
  const int first_round = std::min<int>(warps, blocks_for(job.params.count, blocks));  // Spreads a few tasks evenly.
  const int each = std::max(first_round, static_cast<int>(dealt_share * job.params.count / blocks));
  const unsigned runs = blocks_for(each, longest_run);
  job.run_length = blocks_for(each, runs);
  job.own_tasks = runs * job.run_length;
  fill_with_zeros(stream, Out<std::uint32_t>{job.shared_tickets, 1});
  const std::size_t shared_bytes = sizeof(double) * warps * job.warp_values;
  allow_shared_memory(integrate_kernel<Known>, shared_bytes);
  integrate_kernel<Known><<<blocks, warps * warp_size, shared_bytes, stream>>>(job);
}

}  // namespace

void Integrate::cuda(Stream stream, const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                     In<std::int32_t> shapes, In<Group> groups, In<double> padded, Out<double> moments,
                     Scratch<std::uint32_t> tickets) {
  if (params.count == 0) return;
  const int degree = params.variety.degree + params.added_degree;
  const int values = WarpMemory::values(degree);
  const Job job{params,          values + values % 2, order.data + params.first,
                footprints.data, shapes.data,         groups.data,
                padded.data,     moments.data,        tickets.data};
  with_repertoire(params.lattice, params.variety, params.added_degree,
                  [&](auto known) { launch<decltype(known)>(stream, job); });
}

}  // namespace ewald::grid
