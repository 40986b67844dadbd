#include "codelets/common/transfer.hpp"

#include <algorithm>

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

/// One launch joins this many pieces, and costs the host about as much as a single copy would.
struct Pieces {
  static constexpr unsigned capacity = 32;
  const double* source[capacity];
  double* target[capacity];
  std::size_t size[capacity];
};
constexpr unsigned values_per_thread = 4;

__global__ void concatenate(const __grid_constant__ Pieces pieces) {
  const unsigned piece = blockIdx.y;
  for (std::size_t i = thread_index(); i < pieces.size[piece]; i += std::size_t{gridDim.x} * threads) {
    pieces.target[piece][i] = pieces.source[piece][i];
  }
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
  for (std::size_t first = 0; first < pieces.size(); first += Pieces::capacity) {
    const auto count = static_cast<unsigned>(std::min<std::size_t>(Pieces::capacity, pieces.size() - first));
    Pieces table{};
    for (unsigned i = 0; i < count; ++i) {
      table.source[i] = pieces[first + i].data;
      table.target[i] = next;
      table.size[i] = pieces[first + i].size;
      next += table.size[i];
    }
    const std::size_t longest = *std::max_element(table.size, table.size + count);
    concatenate<<<dim3(blocks_for(longest, threads * values_per_thread), count), threads, 0, stream>>>(table);
  }
}

}  // namespace ewald
