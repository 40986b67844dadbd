// A DIALS experiment in the terms of the diffraction model.
#pragma once

#include "drivers/formats/expt.hpp"
#include "runtime/diffraction/model.hpp"

namespace ewald::simulate {

diffraction::Beam beam_of(const model::Beam& beam);

/// Its ncells is zero unless DIALS refined a domain size.
diffraction::Crystal crystal_of(const model::Crystal& crystal);

/// Throws InputError if the pixels are not square, or the panels differ in size or sensor.
diffraction::Detector detector_of(const model::Detector& detector);

}  // namespace ewald::simulate
