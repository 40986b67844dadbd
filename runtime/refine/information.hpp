// Fisher's information about a shot's parameters, from its Gaussian spots. It shapes the optimiser's steps in both
// models, and does not move their minimum.
#pragma once

#include <cstdint>

#include "runtime/refine/modelled_boxes.hpp"

namespace ewald::refine {

/// What is wanted for each box.
enum class ForEachBox : std::uint8_t { nothing, intensity, couplings };

struct ShotInformation {
  Information::Shot shot;  // With the restraints.
  Array<double> of_intensities;
  Array<BoxCouplings> couplings;
  SpotJacobian jacobian;  // It takes those to the shot's values.
};

/// Waits.
ShotInformation information_of(const ModelledBoxes& boxes, const Values& values,
                               ForEachBox wanted = ForEachBox::nothing);

}  // namespace ewald::refine
