#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::diffraction {

/// One leaf's share of the likelihood's derivatives with respect to one scale factor or panel parameter.
struct KeyedTerm {
  std::int32_t key;
  std::int32_t in_leaf;  // In a leaf's first term: how many it has. Their keys are distinct.
  double gradient, hessian;
};

/// Adds terms by key, in the order of their leaves, so that the bits depend neither on how leaves are grouped into
/// pieces nor on the device. A piece of n leaves has term j of leaf i at j × n + i. Keys past `hessian` add none to it.
/// The sums start from those `before`, or from zero if these are left out.
struct KeyedSums {
  static constexpr char name[] = "diffraction.keyed_sums";
  struct Params {
    std::int32_t terms_per_leaf;
  };
  static Cost cost(const Params& params, std::size_t terms, std::size_t /*unused*/, std::size_t /*unused*/,
                   std::size_t gradients, std::size_t hessians) {
    const double leaves = static_cast<double>(terms) / params.terms_per_leaf;
    return Cost::of_bytes(8.0 * static_cast<double>(gradients + hessians)) + Cost{2e-8, 1e-8} * leaves;
  }
  static void cpu(const Params& params, Many<In<KeyedTerm>> pieces, In<double> gradient_before,
                  In<double> hessian_before, Out<double> gradient, Out<double> hessian);
  static void cuda(Stream stream, const Params& params, Many<In<KeyedTerm>> pieces, In<double> gradient_before,
                   In<double> hessian_before, Out<double> gradient, Out<double> hessian);
};

}  // namespace ewald::diffraction
