#pragma once

#include <cstddef>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald {

/// Adds leaves of `sum.size` numbers each. The pieces hold whole leaves, one after another, and together all of them in
/// order. Leaf i goes to strand i mod 32, each strand adds its leaves in order, and the strands are added pairwise, so
/// the bits depend neither on how leaves are grouped into pieces nor on the device.
struct Reduction {
  static constexpr char name[] = "reduction";
  static constexpr std::size_t strands = 32;
  struct Params {};
  static Cost cost(const Params& /*unused*/, std::size_t values, std::size_t width) {
    return Cost::of_bytes(8.0 * static_cast<double>(values + width));
  }
  static void cpu(const Params& /*unused*/, Many<In<double>> pieces, Out<double> sum);
  static void cuda(Stream stream, const Params& /*unused*/, Many<In<double>> pieces, Out<double> sum);
};

}  // namespace ewald
