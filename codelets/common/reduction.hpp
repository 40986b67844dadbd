#pragma once

#include <cstddef>
#include <stdexcept>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald {

/// Adds leaves of `sum.size` numbers each. The pieces hold whole leaves, one after another, and together all of them in
/// order. Leaf i goes to strand i mod 32, each strand adds its leaves in order, and the strands are added pairwise, so
/// the bits depend neither on how leaves are grouped into pieces nor on the device.
struct Reduction {
  static constexpr char name[] = "reduction";
  static constexpr std::size_t strands = 32;
  /// What one launch can name on a GPU. sum_leaves (runtime/engine/reduction.hpp) takes any number.
  static constexpr std::size_t max_pieces = 192;
  struct Params {};
  static Cost cost(const Params& /*unused*/, std::size_t values, std::size_t width) {
    return Cost::of_bytes(8.0 * static_cast<double>(values + width));
  }
  static void cpu(const Params& /*unused*/, Many<In<double>> pieces, Out<double> sum);
  static void cuda(Stream stream, const Params& /*unused*/, Many<In<double>> pieces, Out<double> sum);

 private:
  static void check_sizes(Many<In<double>> pieces, Out<double> sum) {
    if (pieces.size() > max_pieces) throw std::invalid_argument("reduction: too many pieces");
    for (const In<double>& piece : pieces) {
      if (!piece.empty() && (sum.empty() || piece.size % sum.size != 0)) {
        throw std::invalid_argument("reduction: a piece does not hold whole leaves");
      }
    }
  }
};

}  // namespace ewald
