// How well a model fits its shoeboxes, and how much each of them should count.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codelets/refine/boxes.hpp"

namespace ewald::refine {

/// What the weights are for. An error in a box's intensity matters less for its spot's place and shape.
enum class Purpose : std::uint8_t { spots, intensities };

/// A weight from 0 to 1 for each box's likelihood, for iteratively reweighted fitting.
/// It is the variance of photon noise over that which the box shows.
std::vector<double> robust_weights(std::span<const BoxResidual> residuals, std::span<const double> squared_excitations,
                                   Purpose purpose);

/// PixelWeights allow for a part of the same error, so beside them the boxes' weights come nearer to 1.
void soften_for_pixel_weights(std::span<double> box_weights);

struct FitQuality {
  double target = NAN;
  double chi2 = NAN;  // Reduced.
  /// The median `profile_misfit` of the strongest spots.
  double misfit = NAN;
  bool is_poor = false;
};

FitQuality quality_of(std::span<const BoxResidual> residuals);

}  // namespace ewald::refine
