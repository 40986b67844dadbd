// Which reflections of a crystal with a continuous mosaic may be bright, and at which lines and spindle angles.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/diffraction/plan.hpp"
#include "runtime/diffraction/spot_rays.hpp"

namespace ewald::diffraction {

using VisitSteps = std::function<void(const Vector<std::int32_t>& index, std::span<const SpotStep> steps)>;

/// Visits each reflection once for each part of the oscillation, with its steps line by line. `scattering` bounds
/// |d − i| on the detector. Throws InputError, before any visit, if there would be too many.
void each_reflection(const Shot& shot, const Scene& scene, const SpotCrystal<Dual>& crystal, double scattering,
                     const VisitSteps& visit);

}  // namespace ewald::diffraction
