#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "runtime/bragg/bragg.hpp"

namespace ewald::io {

/// A table of spots with the columns frame, x and y, and optionally panel, z and intensity. With z, a row of a sweep is
/// a whole spot; without, the rows are linked from frame to frame. Frame n of stills is the n-th experiment's, or with
/// `has_one_geometry` the first's. Throws InputError, naming the file and the line.
std::vector<bragg::Pattern> read_spots(const std::filesystem::path& file,
                                       std::span<const model::Experiment> experiments, bool has_one_geometry = false);

}  // namespace ewald::io
