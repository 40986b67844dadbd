// Finds the beam centre and the distance where a header's are too far off for indexing, on stills and in sweeps.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "codelets/bragg/index/index.hpp"
#include "runtime/bragg/geometry/refinement.hpp"
#include "runtime/bragg/integrate/sweep.hpp"

namespace ewald::bragg {

/// Relative. While the geometry is open, a crystal's cell takes up the errors of the distance and of the known cell.
inline constexpr double length_tolerance_of_search = 0.05;

/// One still or one sweep as its header describes it, and its spots.
struct Pattern {
  model::Experiment experiment;
  std::vector<Chain> spots;
};

/// Where indexing begins.
struct IndexingStart {
  Vec3 shift;  // Of the header's detector, in mm.
  model::UnitCell cell;
};

/// What indexing and refinement made of a start.
struct IndexingOutcome {
  GeometryFit fit;
  DetectorMove move;                 // From the header's detector.
  std::vector<std::size_t> indexed;  // The pattern of each of the fit's experiments.

  double log_odds() const;
};
using TryStart = std::function<std::optional<IndexingOutcome>(const IndexingStart&)>;

class HeaderSearch {
 public:
  /// Each pattern needs a spot.
  HeaderSearch(Engine& engine, const KnownCell& known, std::span<const Pattern> patterns);

  /// Another crystal's cell fits in part once its scale is free. So an outcome that is far from the header's geometry
  /// or from the known cell must fit more sharply than one that confirms them.
  bool is_credible(const IndexingOutcome& outcome) const;
  /// Whether it explains so many of the spots that no other geometry need be sought.
  bool is_convincing(const std::optional<IndexingOutcome>& outcome) const;
  /// The start that has the outcome's beam centre, distance and cell.
  IndexingStart start_of(const IndexingOutcome& outcome) const;

  /// The best outcome with the beam centre up to 30 pixels away, the distance 10 % and the cell 3 %. Waits.
  std::optional<IndexingOutcome> search(const TryStart& attempt) const;
  /// A beam centre that is off by a spot's spacing fits nearly as well, with all indices off by one. This tries the
  /// centres to which the outcome's lattices could be moved, and returns the start of one that is clearly better.
  std::optional<IndexingStart> find_better_origin(const IndexingOutcome& outcome, const TryStart& attempt) const;

 private:
  struct Proposal {
    IndexingStart start;
    double score;
  };
  std::vector<Proposal> propose(Vec3 shift) const;
  std::vector<IndexingStart> other_origins(const IndexingOutcome& outcome) const;

  Engine& engine_;
  KnownCell known_;
  std::vector<Pattern> patterns_;  // With only their strongest spots.
  Vec3 beam_;
  double distance_, pixel_size_;  // In mm, near the beam.
};

/// The turn of the target's primitive cell that fits best to up to 128 vectors of reciprocal space. Waits.
Mat3 search_turn(Engine& engine, const IndexTarget& target, const std::vector<Vec3>& q);
/// The strongest spots, and first those with d >= 3 Å.
std::vector<Chain> strongest_spots(const model::Experiment& experiment, std::span<const Chain> spots,
                                   std::size_t count);

}  // namespace ewald::bragg
