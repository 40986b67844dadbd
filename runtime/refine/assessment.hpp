// What a fit gained over its start, and pictures of its shoeboxes.
#pragma once

#include <vector>

#include "runtime/refine/own_fit.hpp"

namespace ewald::refine {

/// Fills in the fit's two assessments, and its counts of free and strong boxes.
void assess(SharedState& shared, const CutShot& cut, FittedShot& shot);

/// Of as many shots as the settings ask for, from the best agreement to the worst. Reads their frames again.
std::vector<ExampleShot> examples_of(SharedState& shared, const std::vector<ShotFit>& fits);

}  // namespace ewald::refine
