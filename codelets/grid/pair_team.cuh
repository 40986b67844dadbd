// The matrix stages on a GPU: a team of threads takes one pair, and keeps its tables in shared memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "codelets/grid/device.cuh"
#include "codelets/grid/formula.hpp"
#include "codelets/grid/pairs.hpp"

namespace ewald::grid {

namespace op = thread_ops;
#include "codelets/grid/product_math.inc"

/// Most of a small pair's work is the same for every thread of its team, so small teams repeat less of it.
inline constexpr int team_sizes[tier_count] = {2, 16, 512};
inline constexpr int teams_per_block[tier_count] = {16, 4, 1};  // As shared memory allows at the highest degrees.
EWALD_HOST_DEVICE constexpr int max_block_threads(int team_size) { return team_size > 128 ? team_size : 128; }

inline int wide_teams_of_device() {
  constexpr int on_each_multiprocessor = 2;
  return std::min(on_each_multiprocessor * device_attribute(cudaDevAttrMultiProcessorCount), max_wide_teams);
}

/// How the pairs of one tier are launched.
struct TeamLaunch {
  Chunk::Tier tier;
  int shared_values;  // For each team.
  unsigned blocks, threads;
  std::size_t shared_bytes;
  double* densities;  // Scratch memory for the highest tier, whose Cartesian matrices do not fit shared memory.

  TeamLaunch(const Chunk& chunk, int index, int table_degree, int added_degree, double* scratch)
      : tier(chunk.tiers[index]), densities(scratch) {
    const bool wide = index == tier_count - 1;
    const int teams = teams_per_block[index];
    const int degree = tier.degree + table_degree;
    shared_values = workspace_size(tier.power_pairs, degree, tier.degree + added_degree) +
                    (wide ? tier.power_pairs * (degree + 1) + triangle_count(degree) : tier.cartesians);
    shared_values |= 1;  // Odd, to spread teams over the banks.
    blocks = wide ? std::min(tier.pairs, wide_teams_of_device()) : blocks_for(tier.pairs, teams);
    threads = teams * team_sizes[index];
    shared_bytes = sizeof(double) * shared_values * teams;
  }
};

/// Calls `launch` for each tier that has pairs, with its team size as a constant.
template <int kIndex = 0, class F>
void for_each_tier(const Chunk& chunk, const F& launch) {
  if (chunk.tiers[kIndex].pairs > 0) launch(kIndex, std::integral_constant<int, team_sizes[kIndex]>{});
  if constexpr (kIndex + 1 < tier_count) for_each_tier<kIndex + 1>(chunk, launch);
}

template <int kSize>
class PairTeam {
 public:
  /// The pairs of a launch that fall to this thread's team.
  static __device__ int first_of(const TeamLaunch& launch) { return launch.tier.first_pair + thread_index() / kSize; }
  static __device__ int stride() { return gridDim.x * (blockDim.x / kSize); }

  __device__ PairTeam(const PairTables& list, const TeamLaunch& launch, int index, int table_degree, int added_degree,
                      double* shared)
      : pair(list.pair(index)), group(list.groups[pair.group]), shells(group.shells), list_(list) {
    tables = {shared + threadIdx.x / kSize * launch.shared_values, shells.a_max + 1, shells.b_max + 1,
              shells.degree() + table_degree + 1};
    polynomial = tables.end();
    moments = polynomial + monomial_count(shells.degree() + added_degree);
    rest_ = moments + monomial_count(shells.degree() + added_degree);
    density = kSize > warp_size ? launch.densities + std::size_t{blockIdx.x} * launch.tier.cartesians : rest_;
    product = make_product(Tag{}, list.primitives[pair.a].exponent, list.primitives[pair.b].exponent, pair.rab);
  }

  static __device__ int rank() { return threadIdx.x % kSize; }

  static __device__ void sync() {
    if constexpr (kSize > warp_size) {
      __syncthreads();
    } else {
      __syncwarp(members());
    }
  }

  /// The sum over the team's threads, for its first thread.
  static __device__ double sum(double value) {
    for (int distance = 1; distance < min(kSize, warp_size); distance *= 2) {
      value += __shfl_xor_sync(members(), value, distance);
    }
    if constexpr (kSize > warp_size) {
      __shared__ double of_warp[kSize / warp_size];
      __syncthreads();
      if (threadIdx.x % warp_size == 0) of_warp[threadIdx.x / warp_size] = value;
      __syncthreads();
      for (int warp = 1; warp < kSize / warp_size; ++warp) value += of_warp[warp];
    }
    return value;
  }

  __device__ void load_density(const double* pab) const {
    const Block block = list_.blocks[pair.block];
    const std::int32_t* const a_starts = list_.starts + list_.primitives[pair.a].by_monomial;
    const std::int32_t* const b_starts = list_.starts + list_.primitives[pair.b].by_monomial;
    const int b_count = shells.b_count();
    for (int i = rank(); i < shells.cartesian_count(); i += kSize) {
      const int m = i / b_count;
      const int n = i - m * b_count;
      double sum = 0;
      for (int p = a_starts[m]; p < a_starts[m + 1]; ++p) {
        const Weight a = list_.weights[p];
        const double* const row = pab + block.offset + std::int64_t{a.function} * block.stride_a;
        for (int q = b_starts[n]; q < b_starts[n + 1]; ++q) {
          const Weight b = list_.weights[q];
          sum += a.value * b.value * row[std::int64_t{b.function} * block.stride_b];
        }
      }
      density[i] = block.multiplicity * sum;
    }
  }

  /// Synchronises the team before and after.
  __device__ void fill_tables(const Term& term) const {
    sync();
    const int power_pairs = tables.a_powers * tables.b_powers;
    for (int i = rank(); i < 3 * power_pairs; i += kSize) {
      const int axis = (i >= power_pairs) + (i >= 2 * power_pairs);
      const int a = (i - axis * power_pairs) / tables.b_powers;
      const int b = i - axis * power_pairs - a * tables.b_powers;
      const AxisOperator action = along(axis, term.axis);
      double* const out = tables.at(axis, a, b);
      axis_polynomial(Tag{}, product.alpha, product.beta, along(axis, product.pa), along(axis, product.pb), action, a,
                      b, out);
      for (int k = a + b + action.degree() + 1; k < tables.width; ++k) out[k] = 0;
    }
    sync();
  }

  /// Writes, or adds, one term of the density to the polynomial. Each thread keeps to its own coefficients.
  __device__ void expand(const Term& term, bool add) const {
    if constexpr (kSize > warp_size) {
      expand_by_axis(term, add);
    } else {
      expand_directly(term, add);
    }
  }

  const Pair pair;
  const Group& group;
  const Shells shells;
  Product<double> product;
  AxisTables<double> tables;
  double* polynomial;
  double* moments;
  double* density;

 private:
  __device__ __forceinline__ void expand_directly(const Term& term, bool add) const {
    const int b_count = shells.b_count();
    const int a_step = tables.b_powers * tables.width;
    for (int index = rank(); index < monomial_count(shells.degree() + term.degree()); index += kSize) {
      const Monomial k = monomial_at(index);
      double sum = 0;
      for (int i = monomial_count(shells.a_min - 1); i < shells.a_count(); ++i) {
        const Monomial m = monomial_at(i);
        const double* const along_x = tables.at(0, 0, 0) + m.power[0] * a_step + k.power[0];
        const double* const along_y = tables.at(1, 0, 0) + m.power[1] * a_step + k.power[1];
        const double* const along_z = tables.at(2, 0, 0) + m.power[2] * a_step + k.power[2];
        for (int j = monomial_count(shells.b_min - 1); j < b_count; ++j) {
          const Monomial n = monomial_at(j);
          sum += density[i * b_count + j] * along_x[n.power[0] * tables.width] *
                 (along_y[n.power[1] * tables.width] * along_z[n.power[2] * tables.width]);
        }
      }
      polynomial[index] = (add ? polynomial[index] : 0) + sum * product.prefactor * term.factor;
    }
  }

  /// As on a core: lines along x, then a plane for each two powers of z. For a small matrix the barriers cost more than
  /// this saves.
  __device__ __forceinline__ void expand_by_axis(const Term& term, bool add) const {
    const int degree = shells.degree() + term.degree();
    double* const lines = rest_;
    double* const plane = lines + tables.a_powers * tables.b_powers * tables.width;
    for (int index = rank(); index < monomial_count(degree) && !add; index += kSize) polynomial[index] = 0;
    for (int az = 0; az <= shells.a_max; ++az) {
      for (int bz = 0; bz <= shells.b_max; ++bz) {
        const int rows = tables.a_powers - az, columns = tables.b_powers - bz;  // The powers of y that are left.
        for (int i = rank(); i < rows * columns * tables.width; i += kSize) {
          const int line = i / tables.width;
          lines[i] = line_coefficient(line / columns, az, line % columns, bz, i % tables.width);
        }
        sync();
        for (int i = rank(); i < triangle_count(degree); i += kSize) {
          const Monomial k =
              monomial_at(monomial_count(degree - 1) + i);  // Its last two powers run through a triangle.
          double sum = 0;
          for (int ay = 0; ay < rows; ++ay) {
            for (int by = 0; by < columns; ++by) {
              sum += lines[(ay * columns + by) * tables.width + k.power[1]] * tables.at(1, ay, by)[k.power[2]];
            }
          }
          plane[i] = sum * product.prefactor * term.factor;
        }
        sync();
        for (int index = rank(); index < monomial_count(degree); index += kSize) {
          const Monomial k = monomial_at(index);
          polynomial[index] += plane[triangle_index(k.power[0], k.power[1])] * tables.at(2, az, bz)[k.power[2]];
        }
      }
    }
  }

  /// Of the power x, from the elements with these powers of y and z.
  __device__ __forceinline__ double line_coefficient(int ay, int az, int by, int bz, int x) const {
    double sum = 0;
    for (int ax = max(shells.a_min - ay - az, 0); ax + ay + az <= shells.a_max; ++ax) {
      const double* const row = density + monomial_index(ax, ay, az) * shells.b_count();
      for (int bx = max(shells.b_min - by - bz, 0); bx + by + bz <= shells.b_max; ++bx) {
        sum += row[monomial_index(bx, by, bz)] * tables.at(0, ax, bx)[x];
      }
    }
    return sum;
  }

  static __device__ unsigned members() {
    if constexpr (kSize >= warp_size) {
      return whole_warp;
    } else {
      return ((1U << kSize) - 1) << (threadIdx.x % warp_size / kSize * kSize);
    }
  }
  /// A run-time index would move the array out of the registers.
  template <class T>
  static __device__ T along(int axis, const T (&values)[3]) {
    return axis == 0 ? values[0] : (axis == 1 ? values[1] : values[2]);
  }

  const PairTables& list_;
  double* rest_;  // Of shared memory: the density, or the lines and the plane of a team whose density is elsewhere.
};

}  // namespace ewald::grid
