// What a task list is made from. Lengths are in bohr, and the names are those of the input file (docs/grid.md).
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

namespace ewald::grid {

/// Contracted Cartesian Gaussians, in sets that share exponents. The first five members have one entry for each set.
struct BasisSet {
  std::vector<int> lmin, lmax;
  std::vector<int> npgf;       // Exponents.
  std::vector<int> nsgf_set;   // Functions.
  std::vector<int> first_sgf;  // From 0.
  int nsgf = 0;                // Functions of the whole basis.
  int maxpgf = 0;
  int maxco = 0;
  std::vector<double> zet;   // [set][maxpgf]
  std::vector<double> sphi;  // [nsgf][maxco]; the columns of one exponent are all monomials up to the set's lmax.
};

/// One uniform grid. Axis 0 runs fastest in memory.
struct Level {
  std::array<int, 3> npts_global{};
  std::array<int, 3> npts_local{};
  std::array<int, 3> shift_local{};
  std::array<int, 3> border_width{};
  std::array<std::array<double, 3>, 3> dh{};  // Row d is the step along axis d.
  std::array<std::array<double, 3>, 3> dh_inv{};

  std::size_t size() const { return std::size_t(npts_local[0]) * npts_local[1] * npts_local[2]; }
};

/// One entry for each product of two primitives (three in `rab`).
struct Tasks {
  std::span<const int> level, block;
  std::span<const int> iatom, iset, ipgf;
  std::span<const int> jatom, jset, jpgf;
  std::span<const int> border_mask;
  std::span<const double> radius;
  std::span<const double> rab;
};

/// Views of the caller's arrays, which a TaskList reads only while it is being made.
struct Problem {
  bool orthorhombic = false;
  std::span<const double> positions;  // [atom][3]
  std::span<const int> kinds;         // For each atom, an index in `basis_sets`.
  std::span<const BasisSet> basis_sets;
  std::span<const Level> levels;
  std::span<const int> block_offsets;  // In the flat matrices pab and hab.
  Tasks tasks;
  /// The length of those matrices, if it is known. Blocks must then end within it.
  std::optional<std::size_t> matrix_size;
  /// What `kinds` and the tasks' indices count from: 1 for arrays from Fortran.
  int index_base = 0;
};

/// The arrays behind a Problem.
struct ProblemData {
  bool orthorhombic = false;
  std::vector<double> positions;
  std::vector<int> kinds;
  std::vector<BasisSet> basis_sets;
  std::vector<Level> levels;
  std::vector<int> block_offsets;
  std::vector<int> level, block, iatom, iset, ipgf, jatom, jset, jpgf, border_mask;
  std::vector<double> radius, rab;
  std::size_t matrix_size = 0;

  Problem problem() const {
    return {orthorhombic,
            positions,
            kinds,
            basis_sets,
            levels,
            block_offsets,
            {level, block, iatom, iset, ipgf, jatom, jset, jpgf, border_mask, radius, rab},
            matrix_size};
  }
};

}  // namespace ewald::grid
