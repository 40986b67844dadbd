#pragma once

#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/grid/formula.hpp"
#include "codelets/grid/pairs.hpp"

namespace ewald::grid {

/// Contracts the moments of one chunk, one buffer for each level, to its part of hab. With derivatives it also gives
/// each block's two forces (6 values) and its virial (9), from the same part of pab.
struct Hab {
  static constexpr char name[] = "grid.hab";
  static constexpr int force_values = 6;
  static constexpr int virial_values = 9;
  static constexpr int gradient_values = force_values + virial_values;
  struct Params {
    Chunk chunk;
    Formula formula;           // The plain product or the kinetic one.
    std::int32_t derivatives;  // 0 for none, 1 for forces, 2 for forces and the virial.
    std::int32_t transform_size;

    EWALD_HOST_DEVICE int added_degree() const { return formula.degree() + derivatives; }
    /// ∇ also acts on the factor r - A that a derivative of a brings, which adds 2α · ½ a ∇b to the force on a.
    EWALD_HOST_DEVICE bool is_kinetic() const { return formula.degree() > 0; }
    /// Of a, among the integrals that are needed.
    EWALD_HOST_DEVICE int lowest_degree(const Shells& shells) const {
      return derivatives > 0 && shells.a_min > 0 ? shells.a_min - 1 : shells.a_min;
    }
  };
  static Cost cost(const Params& params) {
    const double elements = 8.0 * params.chunk.pairs + static_cast<double>(params.chunk.cartesians);
    return Cost{8e-9, 8e-11} * (elements * params.formula.count * (1 + params.derivatives));
  }
  /// A GPU keeps every pair's result until a second kernel adds them in order.
  static std::size_t results_size(const Params& params) {
    return params.chunk.cartesians + (params.derivatives > 0 ? std::size_t{gradient_values} * params.chunk.pairs : 0);
  }
  static std::size_t scratch_size(const Params& params) {
    return pair_scratch_size(params.chunk, params.added_degree()) + results_size(params);
  }
  static void cpu(const Params& params, In<Primitive> primitives, In<std::int32_t> starts, In<Weight> weights,
                  In<Block> blocks, In<Group> groups, In<Pair> pairs, In<std::int32_t> members, In<double> transforms,
                  Many<In<double>> moments, In<double> pab, Scratch<double> scratch, Out<double> hab,
                  Out<double> block_forces, Out<double> block_virials);
  static void cuda(Stream stream, const Params& params, In<Primitive> primitives, In<std::int32_t> starts,
                   In<Weight> weights, In<Block> blocks, In<Group> groups, In<Pair> pairs, In<std::int32_t> members,
                   In<double> transforms, Many<In<double>> moments, In<double> pab, Scratch<double> scratch,
                   Out<double> hab, Out<double> block_forces, Out<double> block_virials);
};

}  // namespace ewald::grid
