#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "runtime/io/output_file.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::io {

/// Writes one frame of photons, of a sweep or a still, as full imgCIF with byte-offset compression. The frame counts
/// from 0.
void write_cbf(const OutputFile& file, const model::Beam& beam, const model::Panel& panel, const model::Sweep& sweep,
               std::size_t frame, std::span<const std::int32_t> pixels, bool is_simulated = true);

/// The files for a series of frames. A name that ends in .cbf gives one for each frame, with its number in the place of
/// a run of #; any other stands for one NXmx file. Throws InputError if the format cannot hold them.
std::vector<std::filesystem::path> frame_file_names(const std::filesystem::path& name, const model::Sweep& frames,
                                                    std::size_t panels);
bool names_cbf(const std::filesystem::path& name);

}  // namespace ewald::io
