#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/bragg/scale/unique_reflections.hpp"

namespace ewald::bragg {

struct Reindexing {
  std::vector<std::optional<Mat3>> operators;  // For each crystal; nothing if the reference does not tell.
  bool used_reference = false;                 // The given one, or the crystals' own consensus.
};

/// resolve_ambiguity for observations that are in the graph. `buffers` gets the new indices, which are 000 for a
/// crystal that is left out.
Reindexing index_as_reference(Engine& engine, const Observations& table, const MergeSettings& settings,
                              const UniqueReflections& unique, std::span<const RowRange> crystals,
                              ObservationBuffers& buffers);

}  // namespace ewald::bragg
