#pragma once

#include <span>
#include <vector>

#include "runtime/bragg/geometry/header_search.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/bragg/spots/chains.hpp"

namespace ewald::bragg {

/// The known cell, turned to fit the strongest spots of a still or a sweep best. It is neither refined nor tested.
/// Waits.
inline model::Crystal search_crystal(Engine& engine, const model::Experiment& experiment, const KnownCell& known,
                                     std::span<const Chain> spots) {
  const IndexTarget target = to_target(known);
  const ChainGeometry geometry(experiment.beam, *experiment.detector,
                               experiment.is_sweep() ? experiment.sweep : model::Sweep{});
  std::vector<Vec3> q;
  for (const Chain& spot : strongest_spots(experiment, spots, Index::search_spots)) q.push_back(geometry.map(spot).q);
  return {target.to_conventional * target.primitive * transposed(search_turn(engine, target, q)), known.space_group};
}

}  // namespace ewald::bragg
