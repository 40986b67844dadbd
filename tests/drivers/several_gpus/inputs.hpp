// Inputs of our own for each system, of any size.
#pragma once

#include <string>
#include <vector>

#include "tests/support/files.hpp"

namespace ewald::testing {

/// Case files that differ in orientation and share one table of structure factors. Each gives an image and three
/// derivatives of `edge` by `edge` pixels.
std::vector<std::string> write_shots(const TemporaryFolder& folder, int count, int edge, int mosaic_blocks);

/// An input of ewald-grid with this many cubic levels of `edge` points a side.
std::string write_task_list(const TemporaryFolder& folder, int tasks, int levels, int edge);

/// A folder of miniCBF stills, of a crystal in P422 with the cell 52, 52, 71.
std::string write_frames(const TemporaryFolder& folder, int count, int edge);

}  // namespace ewald::testing
