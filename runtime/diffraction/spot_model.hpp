#pragma once

#include "runtime/diffraction/diffraction.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::diffraction {

/// Gives the shot of this experiment the peaks, the mosaic, the beam and the sampling of its spot model.
void apply_spot_model(const model::Experiment& experiment, const model::SpotModel& spots, Shot& shot);

}  // namespace ewald::diffraction
