#pragma once

#include <optional>

#include "drivers/cli/run.hpp"
#include "runtime/bragg/detector_refinement.hpp"
#include "runtime/bragg/integrator.hpp"

namespace ewald::integrate {

using Sink = std::function<void(std::size_t index, const bragg::FrameResult& result)>;

/// Each rank reads and processes its share of the frames. The first rank's sink gets every result, in order.
void stream_over_ranks(cli::Run& run, const bragg::Integrator& integrator, std::size_t frames,
                       const bragg::Integrator::Reader& read, const Sink& sink);

/// Gives every rank the first one's value.
std::optional<bragg::DetectorMove> share_from_first_rank(cli::Run& run, std::optional<bragg::DetectorMove> move);

}  // namespace ewald::integrate
