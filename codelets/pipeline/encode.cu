// A CUDA block shuffles one block of pixels, and one of its threads then writes the LZ4. It looks for matches only in
// the plane before: the high planes of a frame repeat each other, and the low ones are noise.
#include "codelets/core/cuda.cuh"
#include "codelets/pipeline/encode.hpp"

namespace ewald::pipeline {
namespace {

constexpr int threads = 128;
constexpr int shortest_match = 6;

/// What a length has beyond the 15 of its token.
__device__ std::uint8_t* put_long_length(std::uint8_t* out, int length) {
  for (int rest = length - 15; rest >= 0; rest -= 255) *out++ = static_cast<std::uint8_t>(::min(rest, 255));
  return out;
}

/// The last sequence of a block has no match.
__device__ std::uint8_t* put_sequence(std::uint8_t* out, const std::uint8_t* literals, int count, int offset,
                                      int match) {
  *out++ = static_cast<std::uint8_t>(::min(count, 15) << 4 | (match > 0 ? ::min(match - 4, 15) : 0));
  out = put_long_length(out, count);
  for (int i = 0; i < count; ++i) *out++ = literals[i];
  if (match == 0) return out;
  *out++ = static_cast<std::uint8_t>(offset);
  *out++ = static_cast<std::uint8_t>(offset >> 8);
  return put_long_length(out, match - 4);
}

/// LZ4 lets no match start in the last 12 bytes, or reach into the last 5.
__device__ std::uint8_t* compress(const std::uint8_t* planes, int size, int offset, std::uint8_t* out) {
  int written = 0;
  for (int at = offset; at < size - 12;) {
    int end = at;
    while (end < size - 5 && planes[end] == planes[end - offset]) ++end;
    if (end - at >= shortest_match) {
      out = put_sequence(out, planes + written, at - written, offset, end - at);
      written = end;
    }
    at = end + 1;
  }
  return put_sequence(out, planes + written, size - written, 0, 0);
}

__global__ void __launch_bounds__(threads)
    encode_kernel(In<std::int32_t> pixels, Out<std::uint8_t> slots, Out<std::uint32_t> sizes) {
  __shared__ std::uint8_t planes[Encode::block_bytes];
  const std::size_t grouped = pixels.size / 8 * 8;
  std::uint8_t* const slot = &slots[blockIdx.x * Encode::slot_bytes];
  if (blockIdx.x + 1 == gridDim.x) {
    const auto left = static_cast<unsigned>(4 * (pixels.size - grouped));
    if (threadIdx.x < left)
      slot[threadIdx.x] = reinterpret_cast<const std::uint8_t*>(pixels.data + grouped)[threadIdx.x];
    if (threadIdx.x == 0) sizes[blockIdx.x] = left;
    return;
  }

  const std::size_t first = blockIdx.x * Encode::block_pixels;
  const int count = static_cast<int>(grouped - first < Encode::block_pixels ? grouped - first : Encode::block_pixels);
  const int groups = count / 8;
  const int lane = threadIdx.x % 32;
  for (int start = threadIdx.x - lane; start < count; start += threads) {
    const std::int32_t value = start + lane < count ? pixels[first + start + lane] : 0;
    unsigned own_plane = 0;
    for (int bit = 0; bit < 32; ++bit) {
      const unsigned bits = __ballot_sync(0xFFFFFFFF, (value >> bit & 1) != 0);
      if (bit == lane) own_plane = bits;
    }
    for (int j = 0; j < 4 && start / 8 + j < groups; ++j) {
      planes[lane * groups + start / 8 + j] = static_cast<std::uint8_t>(own_plane >> 8 * j);
    }
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  const auto size = static_cast<std::uint32_t>(compress(planes, 4 * count, groups, slot + 4) - slot);
  put_big_endian(slot, size - 4, 4);
  sizes[blockIdx.x] = size;
}

}  // namespace

void Encode::cuda(Stream stream, const Params& /*unused*/, In<std::int32_t> pixels, Out<std::uint8_t> slots,
                  Out<std::uint32_t> sizes) {
  encode_kernel<<<static_cast<unsigned>(sizes.size), threads, 0, stream>>>(pixels, slots, sizes);
}

}  // namespace ewald::pipeline
