// What Experiment::Defects does to the detector's pixels and to the crystals. Its random numbers are apart from those
// of the sound experiment, which stays the same underneath.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "codelets/pipeline/attenuate.hpp"
#include "runtime/model/experiment.hpp"
#include "runtime/pipeline/experiment.hpp"

namespace ewald::pipeline {

/// The share of the light that reaches each pixel past the shadows.
Array<float> transmission_of(Engine& engine, const Experiment& experiment, const model::Panel& panel);

// A background has photons in each pixel, and is negative where the detector is blind.

/// Ice rings, shadows and hot pixels.
void add_steady_defects(const Experiment& experiment, const model::Panel& panel, std::span<const float> transmission,
                        std::span<float> background);
void add_ice_spots(const Experiment& experiment, const model::Panel& panel, std::size_t frame,
                   std::span<const float> transmission, std::span<float> background);

/// Of one frame's crystal.
model::UnitCell cell_on(const Experiment& experiment, std::size_t frame, const model::UnitCell& usual,
                        const model::SpaceGroup& group);
/// How far a sweep's crystal has turned on its mount.
Mat3 slip_on(const Experiment& experiment, std::size_t frame);
std::vector<Mat3> further_orientations(const Experiment& experiment, std::size_t frame);

/// `orientation` is the crystal's in the middle of the frame.
Attenuate::Params attenuation_on(const Experiment& experiment, const model::Panel& panel, std::size_t frame,
                                 const Mat3& orientation);

}  // namespace ewald::pipeline
