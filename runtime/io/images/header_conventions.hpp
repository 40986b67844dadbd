// Resolves ambiguous headers by the background, which is symmetric about the beam.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/io/images/frame_files.hpp"

namespace ewald::io {

/// Completes the overrides for the first series whose header can be read in several ways: with the axis of an arm, or
/// the order of a beam centre. If its frames do not tell, the overrides stay. Returns whether they have changed.
bool settle_conventions(std::span<const FrameFile> files, GeometryOverrides& overrides,
                        std::vector<std::string>& notes);

}  // namespace ewald::io
