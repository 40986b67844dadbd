// A warp sums one task, in patches of 8 x 4 columns. One block fills a multiprocessor and works through neighbouring
// tasks, so that most of the potential comes from its first-level cache.
#include "codelets/grid/integrate.hpp"

#include <algorithm>

#include "codelets/grid/device.cuh"

namespace ewald::grid {
namespace {

#include "codelets/grid/sphere_math.inc"

constexpr int patch_x = 8;
constexpr int patch_z = warp_size / patch_x;
constexpr int table_size = 48;           // Wider tasks are cut into parts of this size along y and z.
constexpr int sums_pitch = patch_x + 1;  // Odd, to spread a warp's reads over the banks.
constexpr int run_length = 32;           // Consecutive tasks that go to one block.
constexpr int shared_capacity = 47 * 1024 / sizeof(double);

struct Job {
  Integrate::Params params;
  int warp_values;  // Of shared memory.
  const std::int32_t* order;
  const Footprint* footprints;
  const std::int32_t* shapes;
  const Group* groups;
  const double* padded;
  double* moments;
};

struct WarpMemory {
  double* y_factors;
  double* z_factors;
  double* sums;
};

__device__ __forceinline__ double coordinate(const Lattice& lattice, const Footprint& task, int axis, int step) {
  return (step - task.centre[axis]) * lattice.step[axis];
}

template <int kDegree, bool kStepped>
class TaskMoments {
 public:
  __device__ TaskMoments(const Job& job, const Footprint& task, const WarpMemory& memory, double* moments)
      : job_(job), lattice_(job.params.lattice), task_(task), memory_(memory), moments_(moments) {}

  __device__ __forceinline__ void run() const {
    for (int y = task_.box(1).lo; y <= task_.box(1).hi; y += table_size) {
      for (int z = task_.box(2).lo; z <= task_.box(2).hi; z += table_size) {
        const Interval ys{y, min(y + table_size - 1, task_.box(1).hi)};
        const Interval zs{z, min(z + table_size - 1, task_.box(2).hi)};
        __syncwarp();
        for (int i = lane(); i < ys.size() + zs.size(); i += warp_size) {
          const bool along_y = i < ys.size();
          const int at = along_y ? i : i - ys.size();
          const double t = along_y ? coordinate(lattice_, task_, 1, y + at) : coordinate(lattice_, task_, 2, z + at);
          (along_y ? memory_.y_factors : memory_.z_factors)[at] = factor_at(along_y ? 1 : 2, t);
        }
        __syncwarp();
        for (int x = task_.box(0).lo; x <= task_.box(0).hi; x += patch_x) add_strip(x, ys, zs);
      }
    }
  }

 private:
  static constexpr int capacity = degree_capacity(kDegree);
  static constexpr int unrolled = kDegree == any_degree ? 1 : 32;

  static __device__ int lane() { return threadIdx.x % warp_size; }
  __device__ int degree() const { return kDegree == any_degree ? task_.degree + job_.params.added_degree : kDegree; }
  __device__ double factor_at(int axis, double t) const {
    return exp(kStepped ? -task_.exponent * t * t : table_exponent(Tag{}, lattice_, task_, axis, t));
  }

  __device__ __forceinline__ void add_strip(int first_x, Interval ys, Interval zs) const {
    const int x = first_x + lane() % patch_x;
    const int u0 = wrap(task_.cell[0] + x, lattice_.period[0]);
    const bool has_x = x <= task_.box(0).hi && (kStepped || lattice_.window(task_.mask, 0).contains(u0));
    const double tx = coordinate(lattice_, task_, 0, x);
    const double x_factor = factor_at(0, tx);
    double in_plane[triangle_count(capacity)];
#pragma unroll(unrolled)
    for (int i = 0; i < triangle_count(degree()); ++i) in_plane[i] = 0;

    for (int first_z = zs.lo; first_z <= zs.hi; first_z += patch_z) {
      const int z = min(first_z + lane() / patch_x, zs.hi);
      const int u2 = wrap(task_.cell[2] + z, lattice_.period[2]);
      const bool present =
          has_x && first_z + lane() / patch_x <= zs.hi && (kStepped || lattice_.window(task_.mask, 2).contains(u2));
      const double tz = coordinate(lattice_, task_, 2, z);
      const double z_factor = memory_.z_factors[z - zs.lo];
      const double* const column = job_.padded + u2 * lattice_.padded_plane_size() + u0;
      double along_y[capacity + 1] = {};
      if (!sum_column(column, present, x, z, tx, tz, x_factor * z_factor, ys, along_y)) continue;
      double power = kStepped ? z_factor : 1;
#pragma unroll(unrolled)
      for (int lz = 0; lz <= degree(); ++lz, power *= tz) {
#pragma unroll
        for (int ly = 0; ly <= capacity; ++ly) {
          if (ly + lz > degree()) break;
          in_plane[triangle_index(ly, lz)] = fma(along_y[ly], power, in_plane[triangle_index(ly, lz)]);
        }
      }
    }
    add_to_moments(first_x, kStepped ? x_factor : 1, in_plane);
  }

  /// Returns whether any lane has points.
  __device__ __forceinline__ bool sum_column(const double* column, bool present, int x, int z, double tx, double tz,
                                             double ratio, Interval ys, double (&along_y)[capacity + 1]) const {
    Interval own{ys.hi + 1, ys.lo - 1};
    Interval all;
    SphereColumn<double> sphere;
    if constexpr (kStepped) {
      const int reach = present ? __ldg(job_.shapes + task_.shape_index(x, z)) : 0;
      const int longest = warp_max(reach);
      own = {1 - reach, reach};
      all = {max(1 - longest, ys.lo), min(longest, ys.hi)};
    } else {
      sphere = sphere_column(Tag{}, lattice_, task_, tx, tz);
      if (present) own = {static_cast<int>(sphere.lo), static_cast<int>(sphere.hi)};
      all = {max(-warp_max(-own.lo), ys.lo), min(warp_max(own.hi), ys.hi)};
    }
    if (all.empty()) return false;

    // The rows of a run are consecutive in memory.
    const Interval window = lattice_.window(kStepped ? 0 : task_.mask, 1);
    const unsigned own_size = max(own.size(), 0);
    for (int y = all.lo; y <= all.hi;) {
      const int u1 = wrap(task_.cell[1] + y, lattice_.period[1]);
      if (!kStepped && !window.contains(u1)) {
        y += max(1, wrap(window.lo - u1, lattice_.period[1]));
        continue;
      }
      const int count = min(all.hi - y, window.hi - u1) + 1;
      const double* point = column + std::size_t(u1) * lattice_.pitch;
      const double* const factors = memory_.y_factors + (y - ys.lo);
      const int lead = y - own.lo;
      double t = coordinate(lattice_, task_, 1, y);
      double gaussian = 1;
      if constexpr (!kStepped) gaussian = column_gaussian(Tag{}, lattice_, task_, sphere, t);
#pragma unroll(kDegree == any_degree ? 1 : 4)
      for (int i = 0; i < count; ++i, point += lattice_.pitch, t += lattice_.step[1]) {
        const bool inside = static_cast<unsigned>(lead + i) < own_size;
        double value = (inside ? __ldg(point) : 0) * factors[i];
        if constexpr (!kStepped) {
          if (kDegree == any_degree && task_.rule == Rule::steep) {
            gaussian = column_gaussian(Tag{}, lattice_, task_, sphere, t);
          }
          value = inside ? value * gaussian : 0;
          gaussian *= ratio;
        }
        add_powers(value, t, along_y);
      }
      y += count;
    }
    return true;
  }

  __device__ __forceinline__ void add_powers(double value, double t, double (&sums)[capacity + 1]) const {
    sums[0] += value;
    const double square = t * t;
#pragma unroll
    for (int l = 1; l <= capacity; l += 2) {
      if (l > degree()) break;
      sums[l] = fma(value, t, sums[l]);
      if (l < capacity) sums[l + 1] = fma(value, square, sums[l + 1]);
      value *= square;
    }
  }

  /// Sums over the patch's planes with shuffles; then a lane for each power of y and z sums over x.
  __device__ __forceinline__ void add_to_moments(int first_x, double x_factor,
                                                 const double (&in_plane)[triangle_count(capacity)]) const {
    __syncwarp();
#pragma unroll(unrolled)
    for (int i = 0; i < triangle_count(degree()); ++i) {
      double sum = in_plane[i];
      for (int distance = patch_x; distance < warp_size; distance *= 2)
        sum += __shfl_xor_sync(whole_warp, sum, distance);
      if (lane() < patch_x) memory_.sums[i * sums_pitch + lane()] = sum * x_factor;
    }
    __syncwarp();
    for (int i = lane(); i < triangle_count(degree()); i += warp_size) {
      // Among the monomials of the highest degree, y and z run through the triangle in its own order.
      const Monomial highest = monomial_at(monomial_count(degree() - 1) + i);
      const int y = highest.power[1];
      const int z = highest.power[2];
      double along_x[capacity + 1] = {};
#pragma unroll
      for (int l = 0; l <= capacity; ++l) {
        if (l <= highest.power[0]) along_x[l] = moments_[monomial_index(l, y, z)];
      }
#pragma unroll(unrolled)
      for (int x = 0; x < patch_x; ++x) {
        add_powers(memory_.sums[i * sums_pitch + x], coordinate(lattice_, task_, 0, first_x + x), along_x);
      }
#pragma unroll
      for (int l = 0; l <= capacity; ++l) {
        if (l <= highest.power[0]) moments_[monomial_index(l, y, z)] = along_x[l];
      }
    }
  }

  const Job& job_;
  const Lattice& lattice_;
  const Footprint& task_;
  const WarpMemory& memory_;
  double* moments_;
};

/// High degrees need many registers, so lists without them get a kernel of their own with more warps.
template <int kHighest, bool kOrAny, int kWarps>
__global__ void __launch_bounds__(kWarps* warp_size, 1) integrate_kernel(const __grid_constant__ Job job) {
  extern __shared__ __align__(16) double shared[];
  __shared__ unsigned tickets;
  if (threadIdx.x == 0) tickets = 0;
  __syncthreads();
  double* const own = shared + threadIdx.x / warp_size * job.warp_values;
  Footprint& task = *reinterpret_cast<Footprint*>(own);
  double* const tables = own + sizeof(Footprint) / sizeof(double);
  const WarpMemory memory{tables, tables + table_size, tables + 2 * table_size};
  while (true) {
    unsigned ticket = 0;
    if (threadIdx.x % warp_size == 0) ticket = atomicAdd(&tickets, 1U);
    ticket = __shfl_sync(whole_warp, ticket, 0);
    const std::size_t i =
        (std::size_t{ticket / run_length} * gridDim.x + blockIdx.x) * run_length + ticket % run_length;
    if (i >= std::size_t(job.params.count)) return;
    __syncwarp();
    if (threadIdx.x % warp_size == 0) task = job.footprints[job.order[i]];
    __syncwarp();
    double* const moments = job.moments + job.groups[task.group].coefficients_of(task.pair, job.params.added_degree);
    const int degree = task.degree + job.params.added_degree;
    with_degree<kHighest, kOrAny>(task.rule == Rule::steep ? any_degree : degree, [&](auto compiled) {
      if (task.rule == Rule::stepped) {
        TaskMoments<decltype(compiled)::value, true>(job, task, memory, moments).run();
      } else {
        TaskMoments<decltype(compiled)::value, false>(job, task, memory, moments).run();
      }
    });
  }
}

template <int kHighest, bool kOrAny, int kWarps>
void launch(Stream stream, const Job& job) {
  int device = 0;
  int multiprocessors = 0;
  check_cuda(cudaGetDevice(&device), "cudaGetDevice");
  check_cuda(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
             "cudaDeviceGetAttribute");
  const int warps = std::min(kWarps, shared_capacity / job.warp_values);
  const unsigned blocks = std::min<unsigned>(multiprocessors, blocks_for(job.params.count, run_length));
  const std::size_t shared_bytes = sizeof(double) * warps * job.warp_values;
  integrate_kernel<kHighest, kOrAny, kWarps><<<blocks, warps * warp_size, shared_bytes, stream>>>(job);
}

}  // namespace

void Integrate::cuda(Stream stream, const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                     In<std::int32_t> shapes, In<Group> groups, In<double> padded, Out<double> moments) {
  const int degree = params.degree + params.added_degree;
  const int values = sizeof(Footprint) / sizeof(double) + 2 * table_size + triangle_count(degree) * sums_pitch;
  const Job job{params,      values + values % 2, order.data + params.first, footprints.data, shapes.data, groups.data,
                padded.data, moments.data};
  fill_with_zeros(stream, moments);
  if (degree <= 4 && !params.has_steep) {
    launch<4, false, 24>(stream, job);
  } else {
    launch<6, true, 16>(stream, job);
  }
}

}  // namespace ewald::grid
