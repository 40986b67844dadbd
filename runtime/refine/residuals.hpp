// How well a model fits its shoeboxes, and how much each of them should count.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/refine/shoeboxes.hpp"

namespace ewald::refine {

/// Sums over the trusted pixels of one box.
struct BoxResidual {
  int pixels = 0;
  double chi2 = 0;    // Pearson's.
  double target = 0;  // The Gaussian negative log-likelihood.
  /// The modelled spot's photons over their error by profile fitting, and the observed photons over the same error.
  double modelled_z = 0, observed_z = 0;
  double profile_chi2 = 0;  // Once the modelled spot has the observed photons.
  /// The r.m.s. residual beyond noise over the r.m.s. spot: as modelled, and once it has the observed photons.
  double misfit = 0, profile_misfit = 0;
  double squared_excitation = 0;  // As in GaussianSpot. Only the weights need it.
};

/// `image` has the modelled photons without the background, for each of the pixels.
std::vector<BoxResidual> residuals_of(const Shoeboxes& shoeboxes, std::span<const double> image);

/// An error of a box's intensity leaves its spot's place and shape as telling as they were.
enum class Purpose : std::uint8_t { spots, intensities };

/// A weight from 0 to 1 for each box's likelihood, for iteratively reweighted fitting.
/// It is the variance of photon noise over that which the box shows.
std::vector<double> robust_weights(std::span<const BoxResidual> residuals, Purpose purpose);

/// For the Poisson likelihood of the spots alone. Each pixel counts by the variance of photon noise over that with this
/// relative error of the profile, so that a bright core does not outvote the flanks. The boxes' weights then have less
/// to do, and come nearer to 1. Returns those of the pixels.
std::vector<float> share_weights_with_pixels(const Shoeboxes& shoeboxes, std::span<const double> image,
                                             double profile_error, std::span<double> box_weights);

struct FitQuality {
  double target = NAN;
  double chi2 = NAN;  // Reduced.
  /// The median `profile_misfit` of the strongest spots.
  double misfit = NAN;
  bool is_poor = false;
};

FitQuality quality_of(std::span<const BoxResidual> residuals);

}  // namespace ewald::refine
