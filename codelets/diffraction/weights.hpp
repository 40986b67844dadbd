#pragma once

#include <cstddef>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/diffraction/scene.hpp"

namespace ewald::diffraction {

/// An observation under which the likelihood's slope by the pixel is `weight`, to the bit, whatever the image. It
/// equals a background so large that adding any image leaves it unchanged. The residual is then 0, and the slope
/// ObservedPixel::weight / (2 × background), which is exact for a power of two.
EWALD_HOST_DEVICE inline ObservedPixel observation_with_slope(double weight) {
  constexpr double background = 0x1p700;  // Leaves room for images up to 1e194 and weights up to 1e96.
  return {background, background, 2 * background * weight};
}

/// Turns a loss's derivatives by the pixels into such observations. The likelihood's sums over them are the product of
/// those derivatives with the Jacobian, so the backward pass and the likelihood share every kernel.
struct Weights {
  static constexpr char name[] = "diffraction.weights";
  struct Params {};
  static Cost cost(const Params& /*unused*/, std::size_t pixels, std::size_t /*unused*/) {
    return Cost::of_bytes(static_cast<double>(pixels * (sizeof(double) + sizeof(ObservedPixel))));
  }
  static void cpu(const Params& /*unused*/, In<double> weights, Out<ObservedPixel> observations);
  static void cuda(Stream stream, const Params& /*unused*/, In<double> weights, Out<ObservedPixel> observations);
};

}  // namespace ewald::diffraction
