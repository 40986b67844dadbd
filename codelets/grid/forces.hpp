#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::grid {

/// Where one of the forces that blocks exert on an atom is found.
struct ForceTerm {
  std::int32_t chunk;
  std::int32_t index;  // Counts vectors.
};

/// Adds the blocks' forces on each atom, in the order of its terms.
struct Forces {
  static constexpr char name[] = "grid.forces";
  struct Params {};
  static Cost cost(const Params& /*unused*/, std::size_t atoms, std::size_t terms, std::size_t /*unused*/,
                   std::size_t /*unused*/) {
    return Cost::of_bytes(64.0 * static_cast<double>(atoms + terms));
  }
  static void cpu(const Params& /*unused*/, In<std::int64_t> first_terms, In<ForceTerm> terms,
                  Many<In<double>> block_forces, Out<double> forces);
  static void cuda(Stream stream, const Params& /*unused*/, In<std::int64_t> first_terms, In<ForceTerm> terms,
                   Many<In<double>> block_forces, Out<double> forces);
};

}  // namespace ewald::grid
