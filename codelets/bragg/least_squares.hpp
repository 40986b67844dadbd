#pragma once

#include <cmath>

#include "codelets/core/view.hpp"

#ifdef __CUDA_ARCH__
#define EWALD_UNROLL _Pragma("unroll")
#else
#define EWALD_UNROLL
#endif

namespace ewald::bragg {

/// The normal equations of N unknowns, small enough for a GPU thread's registers.
template <int N>
struct NormalEquations {
  /// Row i of the lower triangle, with the right-hand side as row N.
  double values[N * (N + 3) / 2] = {};

  EWALD_HOST_DEVICE double& at(int i, int j) { return values[i * (i + 1) / 2 + j]; }

  /// Adds the equation row . x = target.
  EWALD_HOST_DEVICE void add(const double (&row)[N], double target, double weight = 1) {
    EWALD_UNROLL for (int j = 0; j < N; ++j) {
      const double weighted = weight * row[j];
      EWALD_UNROLL for (int i = j; i < N; ++i) at(i, j) += weighted * row[i];
      at(N, j) += weighted * target;
    }
  }

  /// Adds the equation x[i] = target.
  EWALD_HOST_DEVICE void restrain(int i, double target, double sigma) {
    at(i, i) += 1 / (sigma * sigma);
    at(N, i) += target / (sigma * sigma);
  }

  /// By Cholesky's method, in place. False if the equations do not determine the unknowns.
  EWALD_HOST_DEVICE bool solve(double (&x)[N]) {
    bool is_definite = true;
    EWALD_UNROLL for (int j = 0; j < N; ++j) {
      const double diagonal = at(j, j);
      EWALD_UNROLL for (int i = j; i <= N; ++i) {
        EWALD_UNROLL for (int k = 0; k < j; ++k) at(i, j) -= at(i, k) * at(j, k);
      }
      is_definite = is_definite && at(j, j) > 1e-12 * diagonal;
      at(j, j) = is_definite ? 1 / std::sqrt(at(j, j)) : 0;
      EWALD_UNROLL for (int i = j + 1; i <= N; ++i) at(i, j) *= at(j, j);
    }
    EWALD_UNROLL for (int j = N - 1; j >= 0; --j) {
      x[j] = at(N, j);
      EWALD_UNROLL for (int i = j + 1; i < N; ++i) x[j] -= at(i, j) * x[i];
      x[j] *= at(j, j);
    }
    return is_definite;
  }
};

}  // namespace ewald::bragg
