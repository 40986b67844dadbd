#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::pipeline {

/// Bitshuffle and LZ4, as HDF5's filter 32008 has them. Each block of pixels goes into a slot of its own, so that none
/// waits for the size of another. The last slot takes the up to seven pixels that fill no group of eight, as they are.
/// A core and a GPU find other matches, and so write other bytes for the same pixels.
struct Encode {
  static constexpr char name[] = "pipeline.encode";
  static constexpr std::size_t block_pixels = 2048, block_bytes = 4 * block_pixels;
  static constexpr std::size_t slot_bytes = block_bytes + 64;  // LZ4's worst case, after a length of four bytes.
  struct Params {};

  static std::size_t slots_for(std::size_t pixels) { return (pixels / 8 * 8 + block_pixels - 1) / block_pixels + 1; }
  static Cost cost(const Params& /*unused*/, std::size_t pixels, std::size_t /*unused*/, std::size_t /*unused*/) {
    return Cost{4e-9, 1e-10} * static_cast<double>(pixels);
  }

  /// `sizes` gets the bytes used in each slot.
  static void cpu(const Params& /*unused*/, In<std::int32_t> pixels, Out<std::uint8_t> slots, Out<std::uint32_t> sizes);
  static void cuda(Stream stream, const Params& /*unused*/, In<std::int32_t> pixels, Out<std::uint8_t> slots,
                   Out<std::uint32_t> sizes);

  /// The chunk as a file holds it.
  static std::vector<std::uint8_t> join(std::size_t pixels, std::span<const std::uint8_t> slots,
                                        std::span<const std::uint32_t> sizes);
};

EWALD_HOST_DEVICE inline void put_big_endian(std::uint8_t* bytes, std::uint64_t number, int width) {
  for (int i = 0; i < width; ++i) bytes[i] = static_cast<std::uint8_t>(number >> 8 * (width - 1 - i));
}

}  // namespace ewald::pipeline
