// What water and air scatter into a detector.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/engine/engine.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::pipeline {

/// What the beam crosses besides the crystal. All of it scatters from the crystal's place.
struct Background {
  double incident_photons = 0;  // In one frame.
  double water_um = 0, air_mm = 0;
  double beam_stop_mm = 0;  // The radius of its shadow, which is blind.

  /// Throws InputError, naming the key.
  void validate() const;
};

/// Photons in each pixel, panel after panel, or −1 where the detector is blind: in its panels' masks and behind the
/// beam stop.
Array<float> background_photons(Engine& engine, const model::Detector& detector, const model::Beam& beam,
                                const Background& background);

/// The same from the photons in a steradian, before polarisation, as a function of 1/d.
Array<float> background_photons(Engine& engine, const model::Detector& detector, const model::Beam& beam,
                                double beam_stop_mm, const std::function<double(double)>& per_steradian);

/// 1 for each pixel that is blind.
std::vector<std::uint8_t> blind_pixels(std::span<const float> background);

}  // namespace ewald::pipeline
