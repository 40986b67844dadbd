// What the grid system's CUDA kernels share.
#pragma once

#include <stdexcept>
#include <type_traits>

#include "codelets/core/cuda.cuh"
#include "codelets/core/thread_ops.hpp"
#include "codelets/grid/monomials.hpp"

namespace ewald::grid {

namespace op = thread_ops;
using Tag = op::Tag<double>;

inline constexpr int warp_size = 32;
inline constexpr unsigned whole_warp = 0xFFFFFFFFU;

/// The addresses of a Many, as a kernel parameter.
template <class T, int kCapacity>
struct Pointers {
  T* at[kCapacity]{};

  template <Access A>
  explicit Pointers(Many<View<T, A>> views) {
    if (views.size() > kCapacity) throw std::length_error("a grid codelet got too many buffers");
    for (std::size_t i = 0; i < views.size(); ++i) at[i] = views[i].data;
  }
};

/// Kernels are compiled for each low degree, and once with `any_degree`.
inline constexpr int any_degree = -1;
EWALD_HOST_DEVICE constexpr int degree_capacity(int compiled) { return compiled == any_degree ? max_degree : compiled; }

/// Calls `function` with the degree as a constant up to kHighest, and beyond that with any_degree if kOrAny is set.
template <int kHighest, bool kOrAny, int kDegree = 0, class F>
__device__ __forceinline__ void with_degree(int degree, const F& function) {
  if constexpr (kDegree > kHighest) {
    if constexpr (kOrAny) function(std::integral_constant<int, any_degree>{});
  } else if (degree == kDegree) {
    function(std::integral_constant<int, kDegree>{});
  } else {
    with_degree<kHighest, kOrAny, kDegree + 1>(degree, function);
  }
}

__device__ __forceinline__ void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

__device__ __forceinline__ int warp_max(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(whole_warp, value);
#else
  for (int distance = 1; distance < warp_size; distance *= 2) {
    value = max(value, __shfl_xor_sync(whole_warp, value, distance));
  }
  return value;
#endif
}

}  // namespace ewald::grid
