// The primitive cell of one crystal, from its spots in reciprocal space and nothing else.
#pragma once

#include <optional>
#include <span>

#include "runtime/bragg/index/lattice_vectors.hpp"

namespace ewald::bragg {

struct FoundLattice {
  Mat3 axes;            // Reduced, as rows.
  Vec3 origin;          // The fractional indices of its points.
  double share = 0;     // Of the spots, that are its own.
  double log_odds = 0;  // That they are, against chance.
};

/// `q` has the strongest spots first. Nothing if no lattice beats chance. Waits.
std::optional<FoundLattice> search_lattice(const VectorSearch& search, std::span<const Vec3> q);

}  // namespace ewald::bragg
