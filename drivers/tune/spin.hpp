#pragma once

#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::tune {

/// A chain of arithmetic of any length, which touches no memory but one number.
struct Spin {
  static constexpr char name[] = "tune.spin";
  struct Params {
    std::int64_t steps;
  };

  EWALD_HOST_DEVICE static double spin(double value, std::int64_t steps) {
    for (std::int64_t step = 0; step < steps; ++step) value = 0.999 * value + 0.001;
    return value;
  }

  static Cost cost(const Params& params) { return Cost{2e-9, 5e-9} * static_cast<double>(params.steps); }
  static void cpu(const Params& params, InOut<double> value) { value[0] = spin(value[0], params.steps); }
  static void cuda(Stream stream, const Params& params, InOut<double> value);
};

}  // namespace ewald::tune
