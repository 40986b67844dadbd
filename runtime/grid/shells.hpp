// Basis sets as quantum chemistry lists them.
#pragma once

#include <span>
#include <vector>

#include "runtime/grid/problem.hpp"

namespace ewald::grid {

struct Shell {
  int l = 0;
  std::vector<double> exponents;                  // In 1/bohr².
  std::vector<std::vector<double>> contractions;  // Each has a coefficient for every normalised primitive.
};

/// Normalised real solid harmonics, in PySCF's order: by shell, by contraction, then x, y, z for p and else m from −l
/// to l. Neighbouring shells with the same exponents become one set, and share their tasks. Throws InputError.
BasisSet basis_of(std::span<const Shell> shells);

}  // namespace ewald::grid
