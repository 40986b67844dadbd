#include "codelets/diffraction/keyed_sums.hpp"

#include <algorithm>

namespace ewald::diffraction {

// A few scattered additions for every 32 pixels: there is nothing here for SIMD lanes to share.
void KeyedSums::cpu(const Params& params, Many<In<KeyedTerm>> pieces, In<double> gradient_before,
                    In<double> hessian_before, Out<double> gradient, Out<double> hessian) {
  std::fill(std::ranges::copy(gradient_before, gradient.begin()).out, gradient.end(), 0.0);
  std::fill(std::ranges::copy(hessian_before, hessian.begin()).out, hessian.end(), 0.0);
  for (const In<KeyedTerm>& piece : pieces) {
    const std::size_t leaves = piece.size / params.terms_per_leaf;
    for (std::size_t leaf = 0; leaf < leaves; ++leaf) {
      for (std::int32_t j = 0; j < piece[leaf].in_leaf; ++j) {
        const KeyedTerm& term = piece[j * leaves + leaf];
        gradient[term.key] += term.gradient;
        if (static_cast<std::size_t>(term.key) < hessian.size) hessian[term.key] += term.hessian;
      }
    }
  }
}

}  // namespace ewald::diffraction
