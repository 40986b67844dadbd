// What is collocated or integrated in place of the plain product of two Gaussians a and b.
#pragma once

#include <cstdint>

#include "codelets/core/view.hpp"

namespace ewald::grid {

/// What a term does along one Cartesian axis. The derivatives act first.
struct AxisOperator {
  std::uint8_t derive_a = 0;
  std::uint8_t derive_b = 0;
  std::uint8_t times_a = 0;  // Multiplies by 2α(r - A).
  std::uint8_t times_b = 0;  // Multiplies by (r - B).

  EWALD_HOST_DEVICE constexpr int degree() const { return derive_a + derive_b + times_a + times_b; }
};

struct Term {
  double factor = 1;
  AxisOperator axis[3]{};

  EWALD_HOST_DEVICE constexpr int degree() const { return axis[0].degree() + axis[1].degree() + axis[2].degree(); }
};

/// A sum of terms that all add the same degree to the product's polynomial.
struct Formula {
  int count = 1;
  Term terms[3]{};

  EWALD_HOST_DEVICE constexpr int degree() const { return terms[0].degree(); }
};

/// factor · ∂a/∂(axis) · b, or with `on_b` factor · a · ∂b/∂(axis).
EWALD_HOST_DEVICE constexpr Term derivative_term(double factor, int axis, bool on_b) {
  Term term{factor};
  for (int i = 0; i < 3; ++i) (on_b ? term.axis[i].derive_b : term.axis[i].derive_a) = i == axis;
  return term;
}

/// ½ ∇a·∇b
constexpr Formula kinetic_formula() {
  Formula formula{3};
  for (int i = 0; i < 3; ++i) {
    formula.terms[i].factor = 0.5;
    formula.terms[i].axis[i] = {.derive_a = 1, .derive_b = 1};
  }
  return formula;
}

}  // namespace ewald::grid
