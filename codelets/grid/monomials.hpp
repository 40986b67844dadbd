// The order of Cartesian powers, which basis functions, polynomials and moments all share.
#pragma once

#include <cstdint>

#include "codelets/core/view.hpp"

namespace ewald::grid {

inline constexpr int max_angular_momentum = 7;
/// The most that a function, or tau with the virial, adds to the degree of a product.
inline constexpr int max_added_degree = 4;
inline constexpr int max_degree = 2 * max_angular_momentum + max_added_degree;

/// Monomials in three variables of at most this degree.
EWALD_HOST_DEVICE constexpr int monomial_count(int degree) { return (degree + 1) * (degree + 2) * (degree + 3) / 6; }
/// Monomials in three variables of exactly this degree, or in two of at most this degree.
EWALD_HOST_DEVICE constexpr int triangle_count(int degree) { return (degree + 1) * (degree + 2) / 2; }

/// By degree, then by falling x, then by rising z: 1, x, y, z, xx, xy, xz, yy, yz, zz, xxx, ...
EWALD_HOST_DEVICE constexpr int monomial_index(int x, int y, int z) {
  return monomial_count(x + y + z - 1) + triangle_count(y + z - 1) + z;
}
EWALD_HOST_DEVICE constexpr int triangle_index(int y, int z) { return triangle_count(y + z - 1) + z; }

struct alignas(4) Monomial {
  std::uint8_t power[3];
  std::uint8_t degree;
};

/// The index after one factor more (step 1) or less (step -1) along an axis.
EWALD_HOST_DEVICE constexpr int neighbour_index(Monomial m, int axis, int step) {
  return monomial_index(m.power[0] + (axis == 0 ? step : 0), m.power[1] + (axis == 1 ? step : 0),
                        m.power[2] + (axis == 2 ? step : 0));
}

struct MonomialTable {
  Monomial at[monomial_count(max_degree)]{};

  constexpr MonomialTable() {
    for (int x = 0; x <= max_degree; ++x) {
      for (int y = 0; x + y <= max_degree; ++y) {
        for (int z = 0; x + y + z <= max_degree; ++z) {
          using Byte = std::uint8_t;
          at[monomial_index(x, y, z)] = {{Byte(x), Byte(y), Byte(z)}, Byte(x + y + z)};
        }
      }
    }
  }
};

inline constexpr MonomialTable host_monomials;
#ifdef __CUDACC__
static __device__ const MonomialTable device_monomials;
#endif

/// The inverse of monomial_index.
EWALD_HOST_DEVICE inline Monomial monomial_at(int index) {
#ifdef __CUDA_ARCH__
  return device_monomials.at[index];
#else
  return host_monomials.at[index];
#endif
}

}  // namespace ewald::grid
