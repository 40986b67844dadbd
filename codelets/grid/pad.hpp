#pragma once

#include <cstddef>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/grid/footprint.hpp"

namespace ewald::grid {

/// Copies a potential into rows of Lattice::pitch points, so that integration reads aligned vectors and seldom wraps.
struct Pad {
  static constexpr char name[] = "grid.pad";
  using Params = Lattice;
  static Cost cost(const Lattice& lattice) { return Cost::of_bytes(20.0 * static_cast<double>(padded_size(lattice))); }
  static std::size_t padded_size(const Lattice& lattice) { return lattice.padded_plane_size() * lattice.stored[2]; }
  static void cpu(const Lattice& lattice, In<double> potential, Out<double> padded);
  static void cuda(Stream stream, const Lattice& lattice, In<double> potential, Out<double> padded);
};

}  // namespace ewald::grid
