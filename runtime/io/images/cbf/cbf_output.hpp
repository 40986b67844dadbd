#pragma once

#include <cstdint>
#include <span>

#include "runtime/io/output_file.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::io {

/// Writes one simulated frame of a sweep, or a still, as full imgCIF with byte-offset compression. The frame counts
/// from 0.
void write_cbf(const OutputFile& file, const model::Beam& beam, const model::Panel& panel, const model::Sweep& sweep,
               std::size_t frame, std::span<const std::int32_t> pixels);

}  // namespace ewald::io
