#pragma once

#include <string>

#include "codelets/core/cost.hpp"

namespace ewald::detail {

/// What a GPU says of itself. The defaults are the H100's, for which codelets state their estimates.
struct Gpu {
  int device = 0;
  std::string name{};
  int multiprocessors = 132;
  double fp64_per_second = 33.45e12;
  double bytes_per_second = 3.352e12;

  /// The estimate for this GPU's kernels. What is not arithmetic in doubles is taken to follow the memory's speed.
  double kernel_seconds(const Cost& cost) const {
    const Gpu stated;
    return cost.fp64 * stated.fp64_per_second / fp64_per_second +
           (cost.cuda - cost.link - cost.fp64) * stated.bytes_per_second / bytes_per_second;
  }
};

}  // namespace ewald::detail
