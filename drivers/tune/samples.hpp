#pragma once

#include <vector>

#include "drivers/tune/process.hpp"

namespace ewald::tune {

/// Writes made-up inputs of usual size for diffraction, grid and Bragg integration, and returns the commands that run
/// them, in order.
std::vector<Words> write_samples(const Scratch& folder, int frames);

}  // namespace ewald::tune
