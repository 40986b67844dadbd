// Finds how a crystal turns from its spots alone, for sweeps whose axis or step is given wrongly.
#pragma once

#include <span>
#include <vector>

#include "runtime/bragg/integrate/sweep.hpp"

namespace ewald::bragg {

/// Indexes the spots of a few frames as a still, and follows that lattice through the sweep. Returns the header's scan
/// with the axis and the step that they show, the likelier first. The step keeps its sign. None if the spots agree with
/// the header, or cannot be followed. Waits.
std::vector<model::Sweep> find_other_scans(Engine& engine, const KnownCell& known, const model::Experiment& header,
                                           std::span<const Chain> chains);

}  // namespace ewald::bragg
