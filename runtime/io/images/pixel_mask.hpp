// Masks of bad pixels, from masters and from files of their own.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runtime/io/images/nxmx/nxmx_master.hpp"

namespace ewald::io {

/// A byte for each pixel of the image, which is masked unless that is 0.
using PixelMask = std::shared_ptr<const std::vector<std::uint8_t>>;

/// The datasets of a master's masks, less empty ones. Throws InputError for one that does not fit the frames.
std::vector<std::string> find_masks(const NxmxMaster& master, int width, int height);

/// Their union. The last few that were read are kept, so masters with equal masks share one, and the tables that are
/// made from it. Call it under hdf5_mutex.
PixelMask read_masks(const hdf5::Reader& file, const std::vector<std::string>& names, int width, int height);

/// "mask.h5:/entry/mask" names a dataset, and this gives the file.
std::filesystem::path file_of_mask(const std::string& name);

/// From a CBF or SMV image, a master, an HDF5 file of one dataset, or a dataset named as above. Throws InputError.
PixelMask read_mask_file(const std::string& name, int width, int height);

/// Either may be null.
PixelMask union_of(const PixelMask& a, const PixelMask& b);

}  // namespace ewald::io
