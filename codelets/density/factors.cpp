#include "codelets/density/factors.hpp"

#include "codelets/density/factor_sum.hpp"

namespace ewald::density {

void Factors::cpu(const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                  Many<In<Complex<float>>> transform, InOut<std::complex<double>> plus,
                  InOut<std::complex<double>> minus) {
  const FactorSum sum(params, indices, operations, transform, plus, minus);
  for (std::size_t i = 0; i < indices.size; ++i) sum.add(i);
}

}  // namespace ewald::density
