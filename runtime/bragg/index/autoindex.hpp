// Indexing without a cell.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/bragg/geometry/header_search.hpp"
#include "runtime/bragg/symmetry/bravais.hpp"
#include "runtime/model/verdict.hpp"

namespace ewald::bragg {

struct Autoindexing {
  struct Candidate {
    BravaisLattice lattice;
    model::UnitCell cell;     // Refined with that symmetry.
    double rms_distance = 0;  // Of the spots from their predictions, in pixels.
    bool fits = false;
  };
  /// From the highest symmetry down to the first that fits, which is the one chosen. Empty if no lattice was found.
  std::vector<Candidate> candidates;
  std::optional<KnownCell> cell;
  /// One for each crystal, in the order of the patterns and in the refined geometry.
  std::vector<model::Experiment> experiments;
  std::size_t spots = 0, indexed_spots = 0;
  model::Verdict verdict;
};

/// Finds the lattice of one sweep, or the one that stills share, and indexes them in it. Where the metric allows a
/// higher lattice than the true one, that is chosen. `likely_axes` are for a sweep whose axis is not known. Waits.
/// Throws InputError.
Autoindexing autoindex(Engine& engine, std::span<const Pattern> patterns, const std::vector<Vec3>& likely_axes = {});

}  // namespace ewald::bragg
