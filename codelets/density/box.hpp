// What the density system's stages share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/linear.hpp"
#include "codelets/core/periodic.hpp"

namespace ewald::density {

/// A grid over the unit cell, of which only a box is stored; the rest is zero. Axis 0 runs fastest.
struct Box {
  std::int32_t period[3];
  std::int32_t stored[3];
  std::int32_t shift[3];    // The first stored point, from 0 to period - 1.
  std::int32_t highest[3];  // The largest Miller index that is kept of its transform, up to half the period.

  EWALD_HOST_DEVICE std::size_t plane_size() const { return std::size_t(stored[0]) * stored[1]; }
  /// The Miller indices that are kept along an axis: h from 0 up, and k and l from -highest up.
  EWALD_HOST_DEVICE int kept(int axis) const { return (axis == 0 ? 1 : 2) * highest[axis] + 1; }
  /// Where the i-th of those is in a whole transform, for axis 1 or 2.
  EWALD_HOST_DEVICE int frequency(int axis, int i) const { return wrap(i - highest[axis], period[axis]); }
  /// Where the i-th stored point is in the whole cell.
  EWALD_HOST_DEVICE int place(int axis, int i) const { return wrap(i + shift[axis], period[axis]); }
};

/// Consecutive planes of a box, or consecutive values of k.
struct Span {
  std::int32_t first, count;
};

template <class T>
struct alignas(2 * sizeof(T)) Complex {
  T re, im;
};

/// A symmetry operation on fractional coordinates.
struct Operation {
  static constexpr int denominator = 24;
  std::int32_t rotation[3][3];
  std::int32_t translation[3];  // In parts of the denominator, from 0 up.
};

}  // namespace ewald::density
