#include "runtime/io/images/nxmx/lz4_filters.hpp"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codelets/bragg/frames/decode_steps.hpp"
#include "runtime/io/hdf5_chunks.hpp"

namespace ewald::io {
namespace {

using Bytes = std::span<const std::uint8_t>;

/// 0 if the bytes run out.
std::uint64_t take_number(Bytes& bytes, std::size_t width) {
  std::uint64_t number = 0;
  if (bytes.size() < width) return 0;
  for (const std::uint8_t byte : bytes.first(width)) number = number << 8 | byte;
  bytes = bytes.subspan(width);
  return number;
}

void unshuffle(std::span<std::uint8_t> block, std::size_t element) {
  const std::vector<std::uint8_t> planes(block.begin(), block.end());
  const std::size_t groups = block.size() / element / 8;
  for (std::size_t byte = 0; byte < element; ++byte) {
    for (std::size_t group = 0; group < groups; ++group) {
      std::uint64_t bits = 0;
      for (std::size_t i = 0; i < 8; ++i) bits |= std::uint64_t{planes[(8 * byte + i) * groups + group]} << 8 * i;
      bits = bragg::transpose_bits(bits);
      for (std::size_t i = 0; i < 8; ++i) block[(8 * group + i) * element + byte] = bits >> 8 * i;
    }
  }
}

bool unpack_block(Bytes packed, std::span<std::uint8_t> block, bool is_zstandard) {
  if (!is_zstandard) {
    return LZ4_decompress_safe(reinterpret_cast<const char*>(packed.data()), reinterpret_cast<char*>(block.data()),
                               static_cast<int>(packed.size()), static_cast<int>(block.size())) == std::ssize(block);
  }
  thread_local const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  return context &&
         ZSTD_decompressDCtx(context.get(), block.data(), block.size(), packed.data(), packed.size()) == block.size();
}

/// `element` is the size of a shuffled element, or 0 for plain LZ4.
bool unpack(Bytes packed, std::span<std::uint8_t> out, std::size_t element, bool is_zstandard) {
  const std::size_t unit = std::max<std::size_t>(8 * element, 1), stated = take_number(packed, 4);
  const std::size_t block_bytes = stated == 0 && element > 0 ? bragg::default_bitshuffle_block : stated;
  if (block_bytes == 0 || block_bytes % unit != 0) return false;
  while (out.size() >= unit) {
    const std::span<std::uint8_t> block = out.first(std::min(block_bytes, out.size() / unit * unit));
    const std::size_t size = take_number(packed, 4);
    if (size > packed.size()) return false;
    if (element == 0 && size == block.size()) {
      std::copy_n(packed.begin(), size, block.begin());
    } else if (!unpack_block(packed.first(size), block, is_zstandard)) {
      return false;
    }
    if (element > 0) unshuffle(block, element);
    packed = packed.subspan(size);
    out = out.subspan(block.size());
  }
  if (packed.size() < out.size()) return false;
  std::copy_n(packed.begin(), out.size(), out.begin());
  return true;
}

/// Returns the unpacked size, or 0 for a failure.
template <bool IsShuffled>
std::size_t filter(unsigned flags, std::size_t count, const unsigned options[], std::size_t size, std::size_t* room,
                   void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  if (IsShuffled && (count < 5 || options[2] == 0)) return 0;
  const bool is_zstandard = IsShuffled && options[4] == bitshuffle_with_zstandard;
  if (IsShuffled && !is_zstandard && options[4] != bitshuffle_with_lz4) return 0;
  const std::size_t max_ratio = is_zstandard ? 1 << 15 : 256;  // Neither packs more tightly.
  Bytes packed(static_cast<const std::uint8_t*>(*buffer), size);
  const std::size_t unpacked = take_number(packed, 8);
  if (unpacked == 0 || unpacked > INT32_MAX || unpacked / max_ratio > size) return 0;
  if (unpacked < hdf5::bytes_of_chunk) return 0;
  void* out = H5allocate_memory(unpacked, false);
  const bool is_sound = out != nullptr && unpack(packed, {static_cast<std::uint8_t*>(out), unpacked},
                                                 IsShuffled ? options[2] : 0, is_zstandard);
  if (is_sound) {
    std::swap(*buffer, out);
    *room = unpacked;
  }
  H5free_memory(out);
  return is_sound ? unpacked : 0;
}

}  // namespace

bool unpack_zstandard_chunk(Bytes chunk, std::size_t element, std::span<std::uint8_t> to) {
  return take_number(chunk, 8) == to.size() && unpack(chunk, to, element, true);
}

bool unpack_lz4_chunk(Bytes chunk, std::size_t element, std::span<std::uint8_t> to) {
  return take_number(chunk, 8) == to.size() && unpack(chunk, to, element, false);
}

// They claim to encode, or HDF5 would create no dataset for chunks that are compressed already.
void register_lz4_filters() {
  for (const H5Z_class2_t& own :
       {H5Z_class2_t{H5Z_CLASS_T_VERS, bitshuffle_filter, 1, 1, "bitshuffle", nullptr, nullptr, filter<true>},
        H5Z_class2_t{H5Z_CLASS_T_VERS, lz4_filter, 1, 1, "lz4", nullptr, nullptr, filter<false>}}) {
    H5Zregister(&own);
  }
}

}  // namespace ewald::io
