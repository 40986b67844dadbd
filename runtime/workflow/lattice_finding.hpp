// The lattice of frames of which nothing is known, from a sample of them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/workflow/integration.hpp"

namespace ewald::workflow {

struct LatticeFinding {
  std::optional<bragg::KnownCell> cell;                    // In the lattice's highest chiral group.
  std::vector<bragg::Autoindexing::Candidate> candidates;  // This and the verdict are for the first rank.
  model::Verdict verdict;
  std::map<std::size_t, bragg::Survey> surveys{};  // Of the series that were searched.
};

/// Searches the first hits of stills, or three wedges of a sweep; of many sweeps, up to five until two agree. The
/// frames must be readable again. Every rank makes the call, and the first does the work. Waits. Throws InputError.
LatticeFinding find_lattice(const Context& context, std::vector<FrameSeries> series,
                            const IntegrationSettings& settings);

}  // namespace ewald::workflow
