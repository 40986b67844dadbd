// The codelets of backward.hpp and direct.hpp on a core, but for that of map_gradient.cpp.
#include <algorithm>

#include "codelets/density/backward_sums.hpp"
#include "codelets/density/direct_sums.hpp"

namespace ewald::density {

void Spread::cpu(const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                 In<ReflectionWeight> weights, Out<double> coefficients) {
  std::fill(coefficients.begin(), coefficients.end(), 0.0);
  for (std::size_t i = 0; i < indices.size; ++i) spread(params, indices[i], operations, weights[i], coefficients.data);
}

void DirectFactors::cpu(const Params& params, In<Site> sites, In<Form> forms, In<std::array<int, 3>> indices,
                        In<Operation> operations, InOut<std::complex<double>> plus, InOut<std::complex<double>> minus) {
  const DirectSums sums{params, sites, forms, indices, operations};
  for (std::size_t i = 0; i < indices.size; ++i) sums.add_factor(i, parts_of(plus), parts_of(minus));
}

void DirectGradient::cpu(const Params& params, In<Site> sites, In<Form> forms, In<std::array<int, 3>> indices,
                         In<Operation> operations, In<ReflectionWeight> weights, InOut<SiteGradient> gradients) {
  const DirectSums sums{params, sites, forms, indices, operations};
  for (std::size_t i = 0; i < sites.size; ++i) sums.add_gradient(sites[i], weights.data, gradients[i]);
}

}  // namespace ewald::density
