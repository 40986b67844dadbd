// The Hessian takes the background, the shots' parameters and the weights as exact. The scatter between the shots'
// estimates of each intensity gives the rest of its error.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/refine/modelled_boxes.hpp"

namespace ewald::refine {

/// A shot counts as an observation of an intensity if it has this share of the Hessian.
inline constexpr double min_share_of_shot = 0.002;

/// Sets the leverages of one shot's terms. `hessians` has those of all shots together, for each row. Waits.
void set_leverages(const ModelledBoxes& boxes, const Values& values, std::span<const double> hessians,
                   std::span<ShotTerm> terms);

/// Gives each intensity its `sigma`, and returns the factors of each shell.
std::vector<ErrorShell> widen_errors(const Reference& reference, std::span<const ShotTerm> terms,
                                     std::span<RefinedIntensity> intensities);

}  // namespace ewald::refine
