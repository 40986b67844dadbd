// Task lists from atoms, and what relates a list to its atoms. Lengths are in bohr. Every function throws InputError.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codelets/core/linear.hpp"
#include "runtime/grid/problem.hpp"

namespace ewald::grid {

struct System {
  Mat3 cell;                      // Its axes as rows.
  bool periodic = true;           // If not, atoms pair with no images, though tails still wrap around the grids.
  std::vector<double> positions;  // [atom][3]
  std::vector<int> kinds;         // For each atom, an index in `basis_sets`.
  std::vector<BasisSet> basis_sets;
};

struct Multigrid {
  double cutoff = 0;            // The largest G² of the finest level, which is its plane waves' energy in Ry.
  int levels = 4;               // Each has a third of the cutoff of the one before.
  double relative_cutoff = 60;  // A product goes to the coarsest level with this times its sharpness (docs/grid.md).
  double precision = 1e-10;     // A product of two primitives ends where it, and its integral, are below this.
};

/// The list of the Γ point. Each pair of atoms whose functions meet has one block, for all its images.
ProblemData make_problem(const System& system, const Multigrid& multigrid);

/// Moves each task with its two atoms. No task comes or goes and each keeps its radius, which suits small moves.
void move_atoms(ProblemData& data, std::span<const double> positions);

/// What each element of pab and hab stands for, in a list that a TaskList has accepted.
struct MatrixLayout {
  explicit MatrixLayout(const Problem& problem);

  std::int64_t functions = 0;               // Of all atoms, in their order.
  std::vector<std::int64_t> rows, columns;  // In the whole matrix. A row's atom is never after its column's.
  /// How often collocation counts it: 1 within an atom, 2 between two, and 0 outside every block. So the backward pass
  /// of collocation is integration: a loss's derivative by pab is hab times this, and by the positions the forces.
  std::vector<double> weights;
};

}  // namespace ewald::grid
