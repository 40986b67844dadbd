// The Gaussian likelihood of one pixel, and where its sums over a leaf of pixels go.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "codelets/diffraction/keyed_sums.hpp"
#include "codelets/diffraction/scene.hpp"

namespace ewald::diffraction {

/// The columns of a leaf's dense sums.
namespace leaf_sum {
inline constexpr int target = 0;
inline constexpr int bad_variances = 1;  // Trusted pixels whose variance is not positive.
inline constexpr int overflows = 2;      // Not zero if slots or keyed terms ran out of room.
inline constexpr int derivatives = 3;
}  // namespace leaf_sum

struct LikelihoodSettings {
  double readout_variance;
  std::int32_t terms_per_leaf;  // Room for keyed terms: those of the scale factors, then those of the panels.
  std::int32_t first_panel_key;
  std::int32_t panel_parameters;
  std::int32_t panel_columns[6];  // Their places among the derivatives.
};

/// ℓ and its two derivatives with respect to the pixel's model, each times the pixel's weight.
struct PixelLikelihood {
  double value, slope, bend;
  bool is_bad;
};

EWALD_HOST_DEVICE inline PixelLikelihood likelihood_of(const ObservedPixel& pixel, double image,
                                                       double readout_variance) {
  if (pixel.weight == 0) return {0, 0, 0, false};
  const double model = image + pixel.background;
  const double residual = pixel.observed - model;
  const double variance = model + readout_variance;
  if (!(variance > 0)) return {0, 0, 0, true};
  const double precision = 1 / variance;
  const double ratio = residual * precision;
  return {pixel.weight * 0.5 * (std::log(2 * std::numbers::pi * variance) + residual * ratio),
          pixel.weight * 0.5 * (1 - 2 * residual - residual * ratio) * precision,
          pixel.weight * ((1 + ratio) * (1 + ratio) - 0.5 * precision) * precision, false};
}

}  // namespace ewald::diffraction
