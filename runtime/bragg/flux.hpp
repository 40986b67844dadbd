// Flux normalisation: each frame's mean background, relative to that of all frames, divides its observations' rlp.
// The result has the same bits for any workers, grain and policy.
#pragma once

#include <cstdint>
#include <span>

#include "runtime/engine/item.hpp"

namespace ewald::bragg {

/// Some whole frames. `starts` holds where each begins within the part, and then where the last one ends.
struct FluxPart {
  Buffer<const std::uint32_t> starts;
  Buffer<const float> backgrounds;
  Buffer<float> rlp;
};

/// For observations that are already in a graph. `flux` gets one value for each frame of all the parts.
void submit_flux_normalization(Item& item, std::span<const FluxPart> parts, const Buffer<double>& flux);

/// Changes `rlp` in place, and gives each frame's flux. `frame_starts` rises from 0 to the number of observations.
/// Does not wait.
Future<Array<double>> normalize_flux(Engine& engine, std::span<const std::uint32_t> frame_starts,
                                     const Array<float>& backgrounds, const Array<float>& rlp);

}  // namespace ewald::bragg
