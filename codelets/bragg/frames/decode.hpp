#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/bragg/geometry.hpp"
#include "codelets/bragg/records.hpp"
#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::bragg {

enum class Encoding : std::uint8_t {
  raw,             // Little-endian integers.
  byte_offset,     // CBF's.
  bitshuffle_lz4,  // A chunk of HDF5's filter 32008.
  lz4,             // A chunk of HDF5's filter 32004.
};

/// How one frame is stored, and where in its buffer.
struct Packing {
  Encoding encoding = Encoding::raw;
  std::uint8_t element_bytes = 4;  // 1, 2 or 4. An unsigned element of all ones is masked.
  bool is_signed = true;
  std::uint32_t start = 0, size = 0;
};

/// The blocks of an LZ4 chunk. Its part of the table holds where each block's length field starts, and then where
/// the last block ends, counted from the start of the buffer. The host has checked that these lie in order within it.
struct BlockTable {
  std::uint32_t first = 0, blocks = 0;
  std::uint32_t block_bytes = 0;
};

/// Turns stored frames into working images: decoding, the mask, the trusted range and the gain. A frame whose bytes do
/// not decode to exactly one image is marked as damaged, and its image is undefined.
struct Decode {
  static constexpr char name[] = "bragg.decode";
  struct Params {
    ImageShape shape;
    int frames;
    std::int32_t trusted_min, trusted_max;  // The widest range of any panel.
    bool by_panel;                          // Whether a panel has a narrower one, a gain or a pedestal.
    Packing packings[max_frames_in_batch];
    BlockTable tables[max_frames_in_batch];
  };
  static Cost cost(const Params& params) { return Cost::of_bytes(8.0 * params.frames * params.shape.pixels()); }
  static std::size_t scratch_bytes(const Params& params);

  /// `mask` has a set bit for each masked pixel of a stride. Raw frames start at a multiple of their element's size.
  static void cpu(const Params& params, Many<In<std::uint8_t>> stored, In<std::uint32_t> block_table,
                  In<std::uint32_t> mask, In<PanelGeometry> panels, Scratch<std::byte> scratch,
                  Out<std::int32_t> images, InOut<FrameState> frames);
  static void cuda(Stream stream, const Params& params, Many<In<std::uint8_t>> stored, In<std::uint32_t> block_table,
                   In<std::uint32_t> mask, In<PanelGeometry> panels, Scratch<std::byte> scratch,
                   Out<std::int32_t> images, InOut<FrameState> frames);
};

}  // namespace ewald::bragg
