// What collocation and integration share on a GPU.
#pragma once

#include <type_traits>

#include "codelets/grid/device.cuh"
#include "codelets/grid/footprint.hpp"
#include "codelets/grid/short_exp.hpp"

namespace ewald::grid {
namespace {

namespace op = thread_ops;

__constant__ short_exp::Series exp_series;

__device__ __forceinline__ double device_exp(double x) {
  using namespace short_exp;
  constexpr unsigned lowest_word = 0xC085E000;  // As unsigned numbers, the upper words of negative ones rise with size.
  x = __hiloint2double(min(static_cast<unsigned>(__double2hiint(x)), lowest_word), __double2loint(x));
  const double shifted = fma(x, log2_e, rounder);
  const double twos = shifted - rounder;
  const double rest = fma(twos, -ln2_tail, fma(twos, -ln2_head, x));
  double sum = exp_series.term[Series::degree];
#pragma unroll
  for (int k = Series::degree - 1; k >= 0; --k) sum = fma(sum, rest, exp_series.term[k]);
  const unsigned exponent = static_cast<unsigned>(__double2loint(shifted)) << 20;
  return __hiloint2double(__double2hiint(sum) + exponent, __double2loint(sum));
}

EWALD_INLINE double exponential(Tag /*unused*/, double x) {
#ifdef __CUDA_ARCH__
  return device_exp(x);
#else
  return std::exp(x);
#endif
}

#include "codelets/grid/sphere_math.inc"

/// Kernels are compiled for each low degree, and once with `any_degree`.
constexpr int any_degree = -1;
EWALD_HOST_DEVICE constexpr int degree_capacity(int compiled) { return compiled == any_degree ? max_degree : compiled; }

/// The rules and the highest degree for which one kernel has code. With fewer cases it needs fewer registers.
template <bool kStepped, bool kSpheres, int kDegree>
struct CompiledCases {
  static constexpr bool stepped = kStepped;
  static constexpr bool spheres = kSpheres;
  static constexpr bool everything = kStepped && kSpheres;  // Then also steep and upright tasks, and any degree.
  static constexpr int degree = kDegree;

  static __device__ __forceinline__ bool is_stepped(bool flag) { return everything ? flag : stepped; }

  /// Calls `function` with the degree as a constant, or with any_degree.
  template <int kNext = 0, class F>
  static __device__ __forceinline__ void with_degree(int own, const F& function) {
    if constexpr (kNext > kDegree) {
      function(std::integral_constant<int, any_degree>{});
    } else if constexpr (kNext == kDegree && !everything) {
      function(std::integral_constant<int, kNext>{});
    } else if (own == kNext) {
      function(std::integral_constant<int, kNext>{});
    } else {
      with_degree<kNext + 1>(own, function);
    }
  }
};

/// Calls `launch` with the smallest CompiledCases that covers these tasks.
template <class F>
void with_compiled_cases(const Lattice& lattice, const Variety& variety, int added_degree, const F& launch) {
  const int degree = variety.degree + added_degree;
  const bool plain_stepped = variety.is_packed_stepped();
  if (plain_stepped && degree <= 4) return launch(CompiledCases<true, false, 4>{});
  if (plain_stepped && degree <= max_unrolled_degree) return launch(CompiledCases<true, false, max_unrolled_degree>{});
  const bool plain_spheres = !variety.has(Rule::stepped) && !variety.has(Rule::steep) && !lattice.is_upright(degree);
  if (plain_spheres && degree <= 4) return launch(CompiledCases<false, true, 4>{});
  launch(CompiledCases<true, true, max_unrolled_degree>{});
}

/// The shuffle tells the compiler that a whole warp has the same value.
__device__ __forceinline__ int warp_index() { return __shfl_sync(whole_warp, threadIdx.x / warp_size, 0); }

/// Hides how an address was computed. The compiler would else compute it again for each load, in four instructions.
__device__ __forceinline__ const double* opaque_address(const double* address) {
#ifdef __CUDA_ARCH__
  asm("" : "+l"(address));
#endif
  return address;
}

/// Calls `function` with 0 to count - 1. Only a loop that is unrolled for certain keeps its arrays in registers, so
/// for a compiled degree this is no loop, and `count` must then be a constant no larger than kMost.
template <int kDegree, int kMost, int kIndex = 0, class F>
__device__ __forceinline__ void repeat(int count, const F& function) {
  if constexpr (kDegree == any_degree) {
#pragma unroll 1
    for (int i = 0; i < count; ++i) function(i);
  } else if constexpr (kIndex < kMost) {
    if (kIndex < count) function(kIndex);
    repeat<kDegree, kMost, kIndex + 1>(count, function);
  }
}

/// A loop of fixed length that is unrolled for certain.
template <int kCount, class F>
__device__ __forceinline__ void unrolled(const F& function) {
  repeat<0, kCount>(kCount, function);
}

__device__ __forceinline__ double coordinate(const Lattice& lattice, const Footprint& task, int axis, double step) {
  return (step - task.centre[axis]) * lattice.step[axis];
}

}  // namespace
}  // namespace ewald::grid
