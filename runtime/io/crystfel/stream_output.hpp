// CrystFEL's stream, in its format 2.3.
#pragma once

#include <memory>
#include <optional>

#include "runtime/io/reflections/frame_output.hpp"

namespace ewald::io {

/// A chunk for each still that could be read. The first gives the geometry and, unless it is known, the target cell.
std::unique_ptr<FrameOutput> open_crystfel_stream(Engine& engine, const OutputFile& file,
                                                  const std::optional<bragg::KnownCell>& known_cell);

}  // namespace ewald::io
