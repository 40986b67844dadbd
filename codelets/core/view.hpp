// What a codelet sees of its buffers. The parameter types of its two functions state how each one is used.
#pragma once

#include <cstddef>
#include <span>

#ifdef __CUDACC__
#define EWALD_HOST_DEVICE __host__ __device__
#else
#define EWALD_HOST_DEVICE
#endif

struct CUstream_st;

namespace ewald {

/// cudaStream_t, without CUDA's headers.
using Stream = CUstream_st*;

enum class Access { read, write, update, scratch };

/// A buffer in the memory of the worker that runs the task. An absent or empty buffer is {nullptr, 0}.
template <class T, Access A>
struct View {
  T* data = nullptr;
  std::size_t size = 0;

  EWALD_HOST_DEVICE T& operator[](std::size_t i) const { return data[i]; }
  EWALD_HOST_DEVICE T* begin() const { return data; }
  EWALD_HOST_DEVICE T* end() const { return data + size; }
  EWALD_HOST_DEVICE bool empty() const { return size == 0; }
};

template <class T>
using In = View<const T, Access::read>;
/// Starts with undefined content, so the kernel writes every element that anything reads later.
template <class T>
using Out = View<T, Access::write>;
template <class T>
using InOut = View<T, Access::update>;
/// Each worker has its own, with undefined content; it orders no tasks.
template <class T>
using Scratch = View<T, Access::scratch>;

/// Any number of buffers for one parameter, as in Many<In<double>>. The views themselves are in host memory.
template <class V>
using Many = std::span<const V>;

}  // namespace ewald
