// What follows from a crystal that has slipped during a sweep.
#pragma once

#include <vector>

#include "runtime/bragg/integrate/sweep.hpp"

namespace ewald::bragg {

/// A crystal that is free at many points of its scan fits the spots about any axis, but the Lorentz factors need the
/// true one. This gives the sweep the axis about which its crystal turns on most steps, and turns the whole about the
/// beam to bring that nearest to the axis that it had. The predictions stay where they are.
model::Experiment about_steady_axis(const model::Experiment& slipping);

/// Where the crystal slips so fast that the rocking curves and the Lorentz factors of its rotation do not hold.
std::vector<FrameRun> unfit_frames(const model::Experiment& slipping);

}  // namespace ewald::bragg
