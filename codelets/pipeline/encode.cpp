#include "codelets/pipeline/encode.hpp"

#include <lz4.h>

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/pipeline/encode.cpp"
#include <hwy/foreach_target.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::pipeline::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;

/// `block` is a whole one, of which `count` pixels are wanted. Plane b gets bit b of each.
void shuffle_bits(const std::uint8_t* block, std::size_t count, char* planes) {
  const op::CappedTag<std::uint8_t, 64> d;
  const std::size_t groups = count / 8;
  for (std::size_t first = 0; first < count; first += op::Lanes(d)) {
    op::Vec<decltype(d)> bytes[4];
    op::LoadInterleaved4(d, block + 4 * first, bytes[0], bytes[1], bytes[2], bytes[3]);
    for (std::size_t bit = 0; bit < 32; ++bit) {
      std::array<std::uint8_t, 8> bits{};
      op::StoreMaskBits(d, op::TestBit(bytes[bit / 8], op::Set(d, static_cast<std::uint8_t>(1U << bit % 8))),
                        bits.data());
      char* const target = planes + bit * groups + first / 8;
      if (first + op::Lanes(d) <= count) {
        std::memcpy(target, bits.data(), op::Lanes(d) / 8);
      } else {
        std::memcpy(target, bits.data(), (count - first) / 8);
      }
    }
  }
}

}  // namespace ewald::pipeline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::pipeline {

HWY_EXPORT(shuffle_bits);

void Encode::cpu(const Params& /*unused*/, In<std::int32_t> pixels, Out<std::uint8_t> slots, Out<std::uint32_t> sizes) {
  static_assert(4 + LZ4_COMPRESSBOUND(block_bytes) <= slot_bytes);
  const std::size_t grouped = pixels.size / 8 * 8;
  std::array<std::uint8_t, block_bytes> block{};
  std::array<char, block_bytes> planes{};
  std::size_t slot = 0;
  for (std::size_t first = 0; first < grouped; first += block_pixels, ++slot) {
    const std::size_t count = std::min(block_pixels, grouped - first);
    std::memcpy(block.data(), &pixels[first], 4 * count);
    HWY_DYNAMIC_DISPATCH(shuffle_bits)(block.data(), count, planes.data());
    std::uint8_t* const target = &slots[slot * slot_bytes];
    const int size = LZ4_compress_default(planes.data(), reinterpret_cast<char*>(target + 4),
                                          static_cast<int>(4 * count), slot_bytes - 4);
    put_big_endian(target, size, 4);
    sizes[slot] = 4 + size;
  }
  sizes[slot] = 4 * (pixels.size - grouped);
  std::memcpy(&slots[slot * slot_bytes], pixels.data + grouped, sizes[slot]);
}

std::vector<std::uint8_t> Encode::join(std::size_t pixels, std::span<const std::uint8_t> slots,
                                       std::span<const std::uint32_t> sizes) {
  std::vector<std::uint8_t> chunk(12);
  put_big_endian(chunk.data(), 4 * pixels, 8);
  put_big_endian(&chunk[8], block_bytes, 4);
  for (std::size_t slot = 0; slot < sizes.size(); ++slot) {
    const auto used = slots.subspan(slot * slot_bytes, sizes[slot]);
    chunk.insert(chunk.end(), used.begin(), used.end());
  }
  return chunk;
}

}  // namespace ewald::pipeline
#endif
