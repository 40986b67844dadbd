#include "codelets/common/transfer.hpp"
#include "codelets/core/cuda.cuh"

namespace ewald {
namespace {

constexpr unsigned threads = 256;

template <class Own, class Dense>
__global__ void gather(Strided<const Own> source, Out<Dense> dense) {
  const std::size_t i = thread_index();
  if (i < dense.size) dense[i] = static_cast<Dense>(source.at(i / source.columns, i % source.columns));
}

template <class Own, class Dense>
__global__ void scatter(Strided<Own> target, In<Dense> dense) {
  const std::size_t i = thread_index();
  if (i < dense.size) target.at(i / target.columns, i % target.columns) = narrow<Own>(dense[i]);
}

}  // namespace

template <class Own, class Dense>
void Gather<Own, Dense>::cuda(Stream stream, const Params& source, Out<Dense> dense) {
  gather<<<blocks_for(dense.size, threads), threads, 0, stream>>>(source, dense);
}

template <class Own, class Dense>
void Scatter<Own, Dense>::cuda(Stream stream, const Params& target, In<Dense> dense) {
  scatter<Own, Dense><<<blocks_for(dense.size, threads), threads, 0, stream>>>(target, dense);
}

#define EWALD_INSTANTIATE(Own, Dense)                                        \
  template void Gather<Own, Dense>::cuda(Stream, const Params&, Out<Dense>); \
  template void Scatter<Own, Dense>::cuda(Stream, const Params&, In<Dense>);
EWALD_TRANSFER_TYPES(EWALD_INSTANTIATE)

void Concatenate::cuda(Stream stream, const Params&, Many<In<double>> pieces, Out<double> whole) {
  double* next = whole.data;
  for (const In<double>& piece : pieces) {
    if (piece.empty()) continue;
    check_cuda(cudaMemcpyAsync(next, piece.data, piece.size * sizeof(double), cudaMemcpyDeviceToDevice, stream), name);
    next += piece.size;
  }
}

}  // namespace ewald
