#include "codelets/common/reduction.hpp"
#include "codelets/core/cuda.cuh"

namespace ewald {
namespace {

constexpr unsigned strands = Reduction::strands;
constexpr unsigned block_columns = 32;
/// With few columns, only the loads that one thread has in flight hide the memory's latency.
constexpr unsigned batch = 8;

struct Pieces {
  const double* data[Reduction::max_pieces];
  std::size_t end_leaf[Reduction::max_pieces];
  unsigned count;
};

__global__ void __launch_bounds__(strands* block_columns)
    reduce(const __grid_constant__ Pieces pieces, Out<double> sum) {
  __shared__ double partial[strands][block_columns];
  const std::size_t column = std::size_t{blockIdx.x} * block_columns + threadIdx.x;
  double own = 0;
  if (column < sum.size) {
    std::size_t leaf = threadIdx.y;
    std::size_t first_leaf = 0;
    for (unsigned piece = 0; piece < pieces.count; first_leaf = pieces.end_leaf[piece++]) {
      const std::size_t end = pieces.end_leaf[piece];
      const auto value_of = [&](std::size_t i) { return pieces.data[piece][(i - first_leaf) * sum.size + column]; };
      for (; leaf + (batch - 1) * strands < end; leaf += batch * strands) {
        double values[batch];
#pragma unroll
        for (unsigned i = 0; i < batch; ++i) values[i] = value_of(leaf + i * strands);
#pragma unroll
        for (const double value : values) own += value;
      }
      for (; leaf < end; leaf += strands) own += value_of(leaf);
    }
  }
  partial[threadIdx.y][threadIdx.x] = own;
  for (unsigned half = strands / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.y < half) partial[threadIdx.y][threadIdx.x] += partial[threadIdx.y + half][threadIdx.x];
  }
  if (threadIdx.y == 0 && column < sum.size) sum[column] = partial[0][threadIdx.x];
}

/// With no more leaves than strands, each strand is one leaf or none.
struct Leaves {
  const double* data[strands];
};
constexpr unsigned column_threads = 128;

/// A thread adds a whole column. In `reduce`, most threads would have nothing to load.
__global__ void reduce_few(const __grid_constant__ Leaves leaves, Out<double> sum) {
  const std::size_t column = thread_index();
  if (column >= sum.size) return;
  double partial[strands];
#pragma unroll
  for (unsigned i = 0; i < strands; ++i) partial[i] = leaves.data[i] == nullptr ? 0 : leaves.data[i][column];
#pragma unroll
  for (unsigned half = strands / 2; half > 0; half /= 2) {
#pragma unroll
    for (unsigned i = 0; i < strands / 2; ++i) {
      if (i < half) partial[i] += partial[i + half];
    }
  }
  sum[column] = partial[0] + 0.0;  // A strand starts at 0, so no sum is -0.
}

}  // namespace

void Reduction::cuda(Stream stream, const Params&, Many<In<double>> pieces, Out<double> sum) {
  check_sizes(pieces, sum);
  if (sum.empty()) return;
  Pieces table{};
  std::size_t leaves = 0;
  for (const In<double>& piece : pieces) {
    table.data[table.count] = piece.data;
    table.end_leaf[table.count++] = leaves += piece.size / sum.size;
  }
  if (leaves > strands) {
    reduce<<<blocks_for(sum.size, block_columns), dim3(block_columns, strands), 0, stream>>>(table, sum);
    return;
  }
  Leaves few{};
  const double** next = few.data;
  for (const In<double>& piece : pieces) {
    for (std::size_t at = 0; at < piece.size; at += sum.size) *next++ = piece.data + at;
  }
  reduce_few<<<blocks_for(sum.size, column_threads), column_threads, 0, stream>>>(few, sum);
}

}  // namespace ewald
