#include "codelets/density/factors.hpp"

#include "codelets/core/cuda.cuh"
#include "codelets/density/factor_sum.hpp"

namespace ewald::density {
namespace {

constexpr unsigned block_threads = 128;

__global__ void factors_kernel(const __grid_constant__ FactorSum sum, std::size_t reflections) {
  if (thread_index() < reflections) sum.add(thread_index());
}

}  // namespace

void Factors::cuda(Stream stream, const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                   Many<In<Complex<float>>> transform, InOut<std::complex<double>> plus,
                   InOut<std::complex<double>> minus) {
  const FactorSum sum(params, indices, operations, transform, plus, minus);
  factors_kernel<<<blocks_for(indices.size, block_threads), block_threads, 0, stream>>>(sum, indices.size);
}

}  // namespace ewald::density
