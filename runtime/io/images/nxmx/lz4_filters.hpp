#pragma once

#include <hdf5.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace ewald::io {

inline constexpr H5Z_filter_t bitshuffle_filter = 32008, lz4_filter = 32004;
/// Values of the Bitshuffle filter's fifth option, which names its compressor.
inline constexpr unsigned bitshuffle_with_lz4 = 2, bitshuffle_with_zstandard = 3;

/// Without calling HDF5. False unless the chunk is sound and just fills `to` with elements of that size.
bool unpack_zstandard_chunk(std::span<const std::uint8_t> chunk, std::size_t element, std::span<std::uint8_t> to);

/// The same for LZ4, with elements of that size shuffled, or 0 for none.
bool unpack_lz4_chunk(std::span<const std::uint8_t> chunk, std::size_t element, std::span<std::uint8_t> to);

/// Lets HDF5 read what cannot go to the decoding codelet as it is: masks, and chunks that are not one frame.
void register_lz4_filters();

}  // namespace ewald::io
