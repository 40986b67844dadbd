#pragma once

#include <cstddef>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace example {

/// Debye-Waller damping of amplitudes. `inv_d2` is 1/d² in Å⁻².
struct Damp {
  static constexpr char name[] = "example.damp";
  struct Params {
    float b_factor;  // Å²
  };
  static ewald::Cost cost(const Params& /*unused*/, std::size_t reflections, std::size_t /*unused*/) {
    return ewald::Cost::of_flops(20.0 * static_cast<double>(reflections));
  }
  static void cpu(const Params& params, ewald::In<float> inv_d2, ewald::InOut<float> amplitude);
  static void cuda(ewald::Stream stream, const Params& params, ewald::In<float> inv_d2, ewald::InOut<float> amplitude);
};

}  // namespace example
