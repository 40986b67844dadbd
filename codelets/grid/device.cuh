// What the grid system's CUDA kernels share.
#pragma once

#include <stdexcept>

#include "codelets/core/cuda.cuh"
#include "codelets/core/thread_ops.hpp"

namespace ewald::grid {

using Tag = thread_ops::Tag<double>;

inline constexpr int warp_size = 32;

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

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check_cuda(cudaGetDevice(&device), "cudaGetDevice");
  check_cuda(cudaDeviceGetAttribute(&value, attribute, device), "cudaDeviceGetAttribute");
  return value;
}

/// What this GPU grants a block beside its static kilobyte; at least 63 kB.
inline int max_shared_bytes() { return device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) - 1024; }

/// A block may use more than 48 kB only on request.
template <class Kernel>
void allow_shared_memory(Kernel kernel, std::size_t bytes) {
  if (bytes <= 47 * 1024) return;
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, max_shared_bytes()),
             "shared memory");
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
