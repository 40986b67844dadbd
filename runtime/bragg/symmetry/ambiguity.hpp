// Where a lattice has more symmetry than its Laue group, each crystal can be indexed in several ways.
#pragma once

#include <optional>
#include <vector>

#include "runtime/bragg/scale/merge.hpp"

namespace ewald::bragg {

/// For each still crystal of the table, or each sweep, the reindexing operator with which it agrees best with the
/// settings' reference, or without one with the other crystals: the row (h, k, l) is to be multiplied by it. Nothing
/// where they do not tell. Needs the columns hkl, intensity and sigma, and uses rlp and partiality. Waits. Throws
/// InputError if there is an ambiguity, and too few crystals can be decided.
std::vector<std::optional<Mat3>> resolve_ambiguity(Engine& engine, const Observations& observations,
                                                   const MergeSettings& settings);

}  // namespace ewald::bragg
