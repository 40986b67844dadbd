// HDF5 reads past the end of a chunk that unpacks to too few bytes, and does not tell its filters how many it needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/io/hdf5.hpp"

namespace ewald::hdf5 {

inline constexpr const char* misfit_chunk = "a chunk holds too many or too few values";

/// The size that a chunk must unpack to, while read_dataset runs. 0 if unknown, as for a virtual dataset's sources.
inline thread_local std::size_t bytes_of_chunk = 0;

/// H5Dread, which here fails on a short chunk. To read a part of a dataset, first ask has_misfit_plain_chunk.
/// `is_checked` tells that these chunks were read before: a check takes them out of HDF5's cache.
herr_t read_dataset(hid_t dataset, hid_t type, hid_t memory, hid_t selection, hid_t transfer, void* to,
                    bool is_checked = false);

bool has_misfit_plain_chunk(hid_t dataset);

/// Whether no chunk is short, and the first and the last can be unpacked. It reads them all.
bool has_sound_chunks(hid_t dataset);

/// Equal only for datasets of equal values. Compressed chunks are not unpacked for it.
std::string fingerprint_of(const Reader& file, const std::string& name);

/// Undoes HDF5's gzip filter, and its shuffle of elements of that size (1 for none), without calling HDF5. False unless
/// the chunk is sound and just fills `to`.
bool inflate_chunk(std::span<const std::uint8_t> chunk, std::size_t shuffled_element, std::span<std::uint8_t> to);

}  // namespace ewald::hdf5
