#pragma once

#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/grid/formula.hpp"
#include "codelets/grid/pairs.hpp"

namespace ewald::grid {

/// Turns one chunk of the density matrix into a polynomial for each of its pairs, in one buffer for each level.
struct Coefficients {
  static constexpr char name[] = "grid.coefficients";
  struct Params {
    Chunk chunk;
    Formula formula;
    std::int32_t transform_size;
  };
  /// For the elements of Cartesian matrices, and a few more for each pair.
  static Cost cost_of(double elements) { return Cost{8e-9, 5e-11} * elements; }
  static Cost cost(const Params& params) {
    return cost_of(8.0 * params.chunk.pairs + static_cast<double>(params.chunk.cartesians)) * params.formula.count;
  }
  static std::size_t scratch_size(const Params& params) {
    return pair_scratch_size(params.chunk, params.formula.degree());
  }
  static void cpu(const Params& params, In<Primitive> primitives, In<std::int32_t> starts, In<Weight> weights,
                  In<Block> blocks, In<Group> groups, In<Pair> pairs, In<double> transforms, In<double> pab,
                  Scratch<double> scratch, Many<Out<double>> polynomials);
  static void cuda(Stream stream, const Params& params, In<Primitive> primitives, In<std::int32_t> starts,
                   In<Weight> weights, In<Block> blocks, In<Group> groups, In<Pair> pairs, In<double> transforms,
                   In<double> pab, Scratch<double> scratch, Many<Out<double>> polynomials);
};

}  // namespace ewald::grid
