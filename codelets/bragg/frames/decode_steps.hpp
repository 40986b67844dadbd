// What both implementations of Decode share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "codelets/bragg/frames/decode.hpp"

namespace ewald::bragg {

inline constexpr std::uint8_t byte_offset_escape = 0x80;
/// The bytes that one block of GPU threads decodes.
inline constexpr std::size_t byte_offset_tile = 4096;
/// What bitshuffle takes a block size of 0 to mean, in bytes.
inline constexpr std::size_t default_bitshuffle_block = 8192;

struct Token {
  std::uint32_t delta;
  int bytes;  // More than are left, if the stream ends within the token.
};

EWALD_HOST_DEVICE inline Token read_token(const std::uint8_t* at, std::size_t left) {
  const auto word = [at](int first) { return static_cast<std::uint32_t>(at[first] | at[first + 1] << 8); };
  if (at[0] != byte_offset_escape) return {static_cast<std::uint32_t>(static_cast<std::int8_t>(at[0])), 1};
  if (left < 3) return {0, 3};
  if (word(1) != 0x8000) return {static_cast<std::uint32_t>(static_cast<std::int16_t>(word(1))), 3};
  if (left < 7) return {0, 7};
  if (word(3) != 0 || word(5) != 0x8000) return {word(3) | word(5) << 16, 7};
  return {left < 15 ? 0 : word(7) | word(9) << 16, 15};
}

/// A stored element, zero-extended, as an int32 or a sentinel.
EWALD_HOST_DEVICE inline std::int32_t widen(const Packing& packing, std::uint32_t bits) {
  const int unused = 32 - 8 * packing.element_bytes;
  if (packing.is_signed) return static_cast<std::int32_t>(bits << unused) >> unused;
  if (bits == 0xFFFFFFFFU >> unused) return masked_pixel;
  return static_cast<std::int32_t>(bits < 0x7FFFFFFFU ? bits : 0x7FFFFFFFU);
}

EWALD_HOST_DEVICE inline std::uint32_t read_element(const std::uint8_t* at, int bytes) {
  std::uint32_t bits = 0;
  for (int i = 0; i < bytes; ++i) bits |= static_cast<std::uint32_t>(at[i]) << 8 * i;
  return bits;
}

EWALD_HOST_DEVICE inline std::int32_t trust(std::int32_t v, std::int32_t least, std::int32_t most) {
  return v < least ? masked_pixel : v > most ? saturated_pixel : v;
}

EWALD_HOST_DEVICE inline std::int32_t calibrate(const PanelGeometry& panel, std::int32_t v) {
  v = trust(v, panel.trusted_min, panel.trusted_max);
  if (!is_valid(v)) return v;
  const double photons = std::rint((v - panel.pedestal) / panel.gain);
  return photons <= masked_pixel      ? masked_pixel
         : photons >= saturated_pixel ? saturated_pixel
                                      : static_cast<std::int32_t>(photons);
}

/// The bytes of an image that a chunk keeps in blocks. Bitshuffle stores the last 0 to 7 elements as they are.
EWALD_HOST_DEVICE inline std::size_t bytes_in_blocks(const Packing& packing, std::size_t pixels) {
  return (packing.encoding == Encoding::bitshuffle_lz4 ? pixels / 8 * 8 : pixels) * packing.element_bytes;
}

/// Swaps the rows and the columns of 8 x 8 bits.
EWALD_HOST_DEVICE inline std::uint64_t transpose_bits(std::uint64_t x) {
  std::uint64_t t = (x ^ x >> 7) & 0x00AA00AA00AA00AA;
  x ^= t ^ t << 7;
  t = (x ^ x >> 14) & 0x0000CCCC0000CCCC;
  x ^= t ^ t << 14;
  t = (x ^ x >> 28) & 0x00000000F0F0F0F0;
  return x ^ t ^ t << 28;
}

/// One frame's share of the scratch: the unpacked bytes of LZ4, or three words for each tile of byte offsets.
inline std::size_t decode_scratch_stride(const Decode::Params& params) {
  std::size_t bytes = 0;
  for (int i = 0; i < params.frames; ++i) {
    const Packing& packing = params.packings[i];
    if (packing.encoding == Encoding::byte_offset) {
      bytes = std::max(bytes, (packing.size / byte_offset_tile + 2) * 24);
    } else if (packing.encoding != Encoding::raw) {
      bytes = std::max(bytes, params.shape.stride() * packing.element_bytes);
    }
  }
  return (bytes + 127) / 128 * 128;
}

}  // namespace ewald::bragg
