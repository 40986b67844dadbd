#include "codelets/core/cuda.cuh"
#include "tests/runtime/engine/probes.hpp"

namespace ewald::testing {
namespace {

__global__ void multiply(const double* values, In<double> factors, Out<double> product) {
  if (const std::size_t i = thread_index(); i < product.size) product[i] = values[i] * factors[0];
}

__global__ void reverse_copy(InOut<double> values, Scratch<double> scratch) {
  if (const std::size_t i = thread_index(); i < values.size) scratch[i] = values[values.size - 1 - i];
}

}  // namespace

void Multiply::cuda(Stream stream, const Params& params, In<double> values, In<double> factors, Out<double> product) {
  if (params.fails) throw std::domain_error("the probe failed");
  multiply<<<blocks_for(product.size, 128), 128, 0, stream>>>(values.data + params.first, factors, product);
}

void Reverse::cuda(Stream stream, const Params& params, InOut<double> values, Scratch<double> scratch) {
  reverse_copy<<<blocks_for(values.size, params.threads), params.threads, 0, stream>>>(values, scratch);
  check_cuda(cudaMemcpyAsync(values.data, scratch.data, values.size * sizeof(double), cudaMemcpyDeviceToDevice, stream),
             name);
}

}  // namespace ewald::testing
