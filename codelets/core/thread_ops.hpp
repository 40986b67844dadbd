// Highway's names for plain numbers, so that a formula written against `op` also serves a CUDA thread or a scalar loop.
#pragma once

#include <cmath>

#include "codelets/core/view.hpp"

#ifdef __CUDACC__
#define EWALD_INLINE __host__ __device__ __forceinline__
#endif

namespace ewald::thread_ops {

template <class T>
struct Tag {
  using Lane = T;
};
template <class D>
using Vec = typename D::Lane;

// clang-format off
template <class T, class U> EWALD_HOST_DEVICE T Set(Tag<T>, U value) { return static_cast<T>(value); }
template <class T> EWALD_HOST_DEVICE T Zero(Tag<T>) { return 0; }
template <class T> EWALD_HOST_DEVICE T Add(T a, T b) { return a + b; }
template <class T> EWALD_HOST_DEVICE T Sub(T a, T b) { return a - b; }
template <class T> EWALD_HOST_DEVICE T Mul(T a, T b) { return a * b; }
template <class T> EWALD_HOST_DEVICE T Div(T a, T b) { return a / b; }
template <class T> EWALD_HOST_DEVICE T Neg(T a) { return -a; }
template <class T> EWALD_HOST_DEVICE T MulAdd(T a, T b, T c) { return a * b + c; }
template <class T> EWALD_HOST_DEVICE T NegMulAdd(T a, T b, T c) { return c - a * b; }
template <class T> EWALD_HOST_DEVICE T Min(T a, T b) { return b < a ? b : a; }
template <class T> EWALD_HOST_DEVICE T Max(T a, T b) { return a < b ? b : a; }
template <class T> EWALD_HOST_DEVICE T Abs(T a) { return std::abs(a); }
template <class T> EWALD_HOST_DEVICE T Sqrt(T a) { return std::sqrt(a); }
template <class T> EWALD_HOST_DEVICE T Floor(T a) { return std::floor(a); }
template <class T> EWALD_HOST_DEVICE T Ceil(T a) { return std::ceil(a); }
template <class T> EWALD_HOST_DEVICE T Round(T a) { return std::rint(a); }
template <class T> EWALD_HOST_DEVICE T Exp(Tag<T>, T a) { return std::exp(a); }
template <class T> EWALD_HOST_DEVICE T Log(Tag<T>, T a) { return std::log(a); }
template <class T> EWALD_HOST_DEVICE T Sin(Tag<T>, T a) { return std::sin(a); }
template <class T> EWALD_HOST_DEVICE T Cos(Tag<T>, T a) { return std::cos(a); }
template <class T> EWALD_HOST_DEVICE bool Eq(T a, T b) { return a == b; }
template <class T> EWALD_HOST_DEVICE bool Lt(T a, T b) { return a < b; }
template <class T> EWALD_HOST_DEVICE bool Le(T a, T b) { return a <= b; }
template <class T> EWALD_HOST_DEVICE bool Gt(T a, T b) { return a > b; }
template <class T> EWALD_HOST_DEVICE bool Ge(T a, T b) { return a >= b; }
template <class T> EWALD_HOST_DEVICE T IfThenElse(bool mask, T yes, T no) { return mask ? yes : no; }
template <class T> EWALD_HOST_DEVICE T IfThenElseZero(bool mask, T yes) { return mask ? yes : T{0}; }
// clang-format on

}  // namespace ewald::thread_ops
