#include "codelets/diffraction/weights.hpp"

namespace ewald::diffraction {

void Weights::cpu(const Params& /*unused*/, In<double> weights, Out<ObservedPixel> observations) {
  for (std::size_t i = 0; i < weights.size; ++i) observations[i] = observation_with_slope(weights[i]);
}

}  // namespace ewald::diffraction
