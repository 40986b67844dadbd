// Copies between a caller's own memory, which may be strided or of another type, and dense buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald {

/// Rows of elements in host or device memory. Strides count elements.
template <class T>
struct Strided {
  T* data = nullptr;
  std::size_t columns = 0;
  std::size_t rows = 1;
  std::ptrdiff_t column_stride = 1;
  std::ptrdiff_t row_stride = 0;

  EWALD_HOST_DEVICE std::size_t size() const { return rows * columns; }
  EWALD_HOST_DEVICE T& at(std::size_t row, std::size_t column) const {
    return data[static_cast<std::ptrdiff_t>(row) * row_stride + static_cast<std::ptrdiff_t>(column) * column_stride];
  }
};

/// Rounds a real number to the caller's type, and holds an integer within its range.
template <class Own, class Dense>
EWALD_HOST_DEVICE Own narrow(Dense value) {
  if constexpr (std::is_integral_v<Own> && sizeof(Own) < sizeof(Dense)) {
    constexpr Dense least = std::numeric_limits<Own>::min();
    constexpr Dense most = std::numeric_limits<Own>::max();
    value = value < least ? least : value > most ? most : value;
  }
  return static_cast<Own>(value);
}

/// The pairs of (caller's type, buffer's type) that are compiled.
#define EWALD_TRANSFER_TYPES(X)  \
  X(double, double)              \
  X(float, double)               \
  X(float, float)                \
  X(std::int32_t, std::int32_t)  \
  X(std::uint16_t, std::int32_t) \
  X(std::uint8_t, std::uint8_t)

template <class Own, class Dense>
struct Gather {
  static constexpr char name[] = "transfer.gather";
  using Params = Strided<const Own>;
  static Cost cost(const Params& source) { return Cost::of_bytes(source.size() * (sizeof(Own) + sizeof(Dense))); }
  static void cpu(const Params& source, Out<Dense> dense);
  static void cuda(Stream stream, const Params& source, Out<Dense> dense);
};

template <class Own, class Dense>
struct Scatter {
  static constexpr char name[] = "transfer.scatter";
  using Params = Strided<Own>;
  static Cost cost(const Params& target) { return Cost::of_bytes(target.size() * (sizeof(Own) + sizeof(Dense))); }
  static void cpu(const Params& target, In<Dense> dense);
  static void cuda(Stream stream, const Params& target, In<Dense> dense);
};

/// Lays the pieces end to end.
struct Concatenate {
  static constexpr char name[] = "transfer.concatenate";
  struct Params {};
  static Cost cost(const Params& /*unused*/, std::size_t values, std::size_t /*whole*/) {
    return Cost::of_bytes(16.0 * static_cast<double>(values));
  }
  static void cpu(const Params& /*unused*/, Many<In<double>> pieces, Out<double> whole);
  static void cuda(Stream stream, const Params& /*unused*/, Many<In<double>> pieces, Out<double> whole);
};

}  // namespace ewald
