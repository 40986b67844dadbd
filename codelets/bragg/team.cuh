// The teams of team.hpp on a GPU. Their sums have a fixed order.
#pragma once

#include "codelets/bragg/team.hpp"
#include "codelets/core/cuda.cuh"

namespace ewald::bragg {

struct Atomics {
  __device__ static void add(std::int64_t& target, std::int64_t value) {
    atomicAdd(reinterpret_cast<unsigned long long*>(&target), static_cast<unsigned long long>(value));
  }
  __device__ static void add(std::int32_t& target, std::int32_t value) { atomicAdd(&target, value); }
  __device__ static void set_bits(std::uint64_t& target, std::uint64_t bits) {
    atomicOr(reinterpret_cast<unsigned long long*>(&target), bits);
  }
  __device__ static std::uint32_t lower(std::uint32_t& target, std::uint32_t value) {
    return atomicMin(&target, value);
  }
};

/// The blocks of one row of a grid. It has no collective calls: each step is a launch of its own.
struct RowTeam : Atomics {
  __device__ static int rank() { return thread_index(); }
  __device__ static int size() { return gridDim.x * blockDim.x; }
};

/// One thread alone, for work that is too short to fill a warp.
struct ThreadTeam {
  __device__ static constexpr int rank() { return 0; }
  __device__ static constexpr int size() { return 1; }
  __device__ static void sync() {}
  template <std::size_t N>
  __device__ static void sum_each(double (&/*values*/)[N]) {}
  template <class T>
  __device__ static T max(T value) {
    return value;
  }
  __device__ static int offset(int count, int& total) {
    total += count;
    return total - count;
  }
};

struct WarpTeam : Atomics {
  __device__ static int rank() { return threadIdx.x % 32; }
  __device__ static constexpr int size() { return 32; }
  __device__ static void sync() { __syncwarp(); }

  template <class T>
  __device__ static T sum(T value) {
    return warp_sum(value);
  }
#if __CUDA_ARCH__ >= 800
  __device__ static int sum(int value) { return __reduce_add_sync(whole_warp, value); }
  __device__ static unsigned sum(unsigned value) { return __reduce_add_sync(whole_warp, value); }
  __device__ static int max(int value) { return __reduce_max_sync(whole_warp, value); }
#endif
  template <std::size_t N>
  __device__ static void sum_each(double (&values)[N]) {
#pragma unroll
    for (std::size_t i = 0; i < N; ++i) values[i] = sum(values[i]);
  }
  template <class T>
  __device__ static T max(T value) {
    for (int step = 16; step > 0; step /= 2) value = std::max(value, __shfl_xor_sync(whole_warp, value, step));
    return value;
  }
  __device__ static bool any(bool value) { return __any_sync(whole_warp, value) != 0; }
  __device__ static int offset(int count, int& total) {
    const int within = inclusive_sum(count), before = total + within - count;
    total += __shfl_sync(whole_warp, within, 31);
    return before;
  }
  template <class T>
  __device__ static T inclusive_sum(T value) {
    for (int step = 1; step < 32; step *= 2) {
      const T below = __shfl_up_sync(whole_warp, value, step);
      if (rank() >= step) value += below;
    }
    return value;
  }
};

/// A part of a warp, for work that would leave most of a whole one idle.
template <int Lanes>
struct PartTeam : Atomics {
  __device__ static int rank() { return threadIdx.x % Lanes; }
  __device__ static constexpr int size() { return Lanes; }
  __device__ static void sync() { __syncwarp(members()); }

  template <class T>
  __device__ static T sum(T value) {
    for (int step = Lanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(members(), value, step);
    return value;
  }
  template <std::size_t N>
  __device__ static void sum_each(double (&values)[N]) {
#pragma unroll
    for (std::size_t i = 0; i < N; ++i) values[i] = sum(values[i]);
  }

 private:
  __device__ static unsigned members() { return ((1U << Lanes) - 1) << (threadIdx.x % 32 - rank()); }
};

/// A whole block of `Threads`. Each collective call is also a barrier.
template <int Threads>
struct BlockTeam : Atomics {
  static constexpr int warps = Threads / 32;
  static_assert(Threads % 32 == 0 && Threads >= 256);

  __device__ static int rank() { return threadIdx.x; }
  __device__ static constexpr int size() { return Threads; }
  __device__ static void sync() { __syncthreads(); }

  template <class T>
  __device__ static T sum(T value) {
    return WarpTeam::sum(of_each_warp(WarpTeam::sum(value), T{0}));
  }
  template <std::size_t N>
  __device__ static void sum_each(double (&values)[N]) {
    __shared__ double partial[warps][N], total[N];
    if constexpr (N > 8) {
      sum_within_warp(values, partial[threadIdx.x / 32]);
    } else {
      WarpTeam::sum_each(values);
#pragma unroll
      for (std::size_t i = 0; i < N; ++i) {
        if (WarpTeam::rank() == 0) partial[threadIdx.x / 32][i] = values[i];
      }
    }
    sync();
    if (threadIdx.x < N) {
      double sum = 0;
      for (int warp = 0; warp < warps; ++warp) sum += partial[warp][threadIdx.x];
      total[threadIdx.x] = sum;
    }
    sync();
#pragma unroll
    for (std::size_t i = 0; i < N; ++i) values[i] = total[i];
  }
  template <class T>
  __device__ static T max(T value) {
    const T own = WarpTeam::max(value);
    return WarpTeam::max(of_each_warp(own, own));
  }
  template <class T>
  __device__ static T offset(T count, T& total) {
    const T within = WarpTeam::inclusive_sum(count);
    const T own = __shfl_sync(whole_warp, within, 31);
    const T through = WarpTeam::inclusive_sum(of_each_warp(own, T{0}));
    const T before = total + __shfl_sync(whole_warp, through, threadIdx.x / 32) - own + within - count;
    total += __shfl_sync(whole_warp, through, 31);
    return before;
  }

  /// Selects a byte at a time, from keys that order as the floats do. Each warp finds the byte for itself.
  __device__ __noinline__ static float kth(const float* values, int count, int k) {
    __shared__ __align__(16) int all_bins[4 * 256];
    for (int i = rank(); i < 4 * 256; i += Threads) all_bins[i] = 0;
    sync();
    unsigned prefix = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
      int* const bins = all_bins + 256 * (shift / 8);
#pragma unroll 4
      for (int i = rank(); i < count; i += Threads) {
        const unsigned bits = __float_as_uint(values[i]), key = bits >> 31 ? ~bits : bits | 0x80000000;
        if ((key >> shift) >> 8 == prefix) atomicAdd(&bins[key >> shift & 255], 1);
      }
      sync();
      const int4* const eight = reinterpret_cast<const int4*>(bins) + 2 * WarpTeam::rank();
      const int own[] = {eight[0].x, eight[0].y, eight[0].z, eight[0].w,
                         eight[1].x, eight[1].y, eight[1].z, eight[1].w};
      int in_own = 0, total = 0;
      for (const int in_bin : own) in_own += in_bin;
      int through = WarpTeam::offset(in_own, total), bins_below = 0, values_below = 0;
      for (const int in_bin : own) {
        through += in_bin;
        bins_below += through <= k ? 1 : 0;
        values_below += through <= k ? in_bin : 0;
      }
      prefix = prefix << 8 | WarpTeam::sum(bins_below);
      k -= WarpTeam::sum(values_below);
    }
    sync();
    return __uint_as_float(prefix >> 31 ? prefix & 0x7FFFFFFF : ~prefix);
  }

 private:
  /// At each step a lane hands over half of its values, so there are as many exchanges as values, not five times that.
  template <std::size_t N>
  __device__ static void sum_within_warp(const double (&values)[N], double (&sums)[N]) {
#pragma unroll
    for (std::size_t first = 0; first < N; first += 32) {
      double own[32];
#pragma unroll
      for (std::size_t i = 0; i < 32; ++i) own[i] = first + i < N ? values[(first + i) % N] : 0;
#pragma unroll
      for (int half = 16; half > 0; half /= 2) {
        const bool is_upper = (WarpTeam::rank() & half) != 0;
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          if (i >= half) continue;
          own[i] = (is_upper ? own[i + half] : own[i]) +
                   __shfl_xor_sync(whole_warp, is_upper ? own[i] : own[i + half], half);
        }
      }
      if (first + WarpTeam::rank() < N) sums[first + WarpTeam::rank()] = own[0];
    }
  }

  /// Gives lane w of every warp the value of warp w.
  template <class T>
  __device__ static T of_each_warp(T value, T otherwise) {
    __shared__ T values[warps];
    if (WarpTeam::rank() == 0) values[threadIdx.x / 32] = value;
    sync();
    const T result = WarpTeam::rank() < warps ? values[WarpTeam::rank()] : otherwise;
    sync();
    return result;
  }
};

}  // namespace ewald::bragg
