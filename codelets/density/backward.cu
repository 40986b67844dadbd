// The codelets of backward.hpp and direct.hpp on a GPU. A thread owns a reflection or a site.
#include "codelets/core/cuda.cuh"
#include "codelets/density/backward_sums.hpp"
#include "codelets/density/direct_sums.hpp"

namespace ewald::density {
namespace {

constexpr unsigned block_threads = 32;  // Sites are few and slow, so they spread best in small blocks.

__global__ void spread_kernel(const __grid_constant__ Spread::Params params, In<std::array<int, 3>> indices,
                              In<Operation> operations, In<ReflectionWeight> weights, double* coefficients) {
  const std::size_t i = thread_index();
  if (i < indices.size) spread(params, indices[i], operations, weights[i], coefficients);
}

__global__ void map_gradient_kernel(const __grid_constant__ MapMoments moments, In<Site> sites,
                                    SiteGradient* gradients) {
  const std::size_t i = thread_index();
  if (i < sites.size) moments.add(sites[i], gradients[i]);
}

__global__ void direct_factors_kernel(const __grid_constant__ DirectSums sums, double* plus, double* minus) {
  if (thread_index() < sums.indices.size) sums.add_factor(thread_index(), plus, minus);
}

__global__ void direct_gradient_kernel(const __grid_constant__ DirectSums sums, const ReflectionWeight* weights,
                                       SiteGradient* gradients) {
  const std::size_t i = thread_index();
  if (i < sums.sites.size) sums.add_gradient(sums.sites[i], weights, gradients[i]);
}

}  // namespace

void Spread::cuda(Stream stream, const Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
                  In<ReflectionWeight> weights, Out<double> coefficients) {
  fill_with_zeros(stream, coefficients);
  spread_kernel<<<blocks_for(indices.size, block_threads), block_threads, 0, stream>>>(params, indices, operations,
                                                                                       weights, coefficients.data);
}

void MapGradient::cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms,
                       Many<In<Complex<float>>> map, InOut<SiteGradient> gradients) {
  map_gradient_kernel<<<blocks_for(sites.size, block_threads), block_threads, 0, stream>>>(
      MapMoments(params, forms, map), sites, gradients.data);
}

void DirectFactors::cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms,
                         In<std::array<int, 3>> indices, In<Operation> operations, InOut<std::complex<double>> plus,
                         InOut<std::complex<double>> minus) {
  const DirectSums sums{params, sites, forms, indices, operations};
  direct_factors_kernel<<<blocks_for(indices.size, block_threads), block_threads, 0, stream>>>(sums, parts_of(plus),
                                                                                               parts_of(minus));
}

void DirectGradient::cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms,
                          In<std::array<int, 3>> indices, In<Operation> operations, In<ReflectionWeight> weights,
                          InOut<SiteGradient> gradients) {
  const DirectSums sums{params, sites, forms, indices, operations};
  direct_gradient_kernel<<<blocks_for(sites.size, block_threads), block_threads, 0, stream>>>(sums, weights.data,
                                                                                              gradients.data);
}

}  // namespace ewald::density
