#pragma once

#include <cstddef>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::testing {

/// Arithmetic of any length on either kind of worker. It converges on the numbers of its values, counted from `first`.
struct Converge {
  static constexpr char name[] = "probe.converge";
  static constexpr std::size_t leaf = 1024;
  struct Params {
    std::size_t first = 0;
    int core_steps = 0, gpu_steps = 0;
    Cost cost_of_leaf;
  };

  EWALD_HOST_DEVICE static double step(double value, double goal) { return 0.5 * value + 0.5 * goal; }

  static Cost cost(const Params& params, std::size_t values) {
    return params.cost_of_leaf * (static_cast<double>(values) / leaf);
  }
  static void cpu(const Params& params, Out<double> values);
  static void cuda(Stream stream, const Params& params, Out<double> values);
};

}  // namespace ewald::testing
