#pragma once

#include <filesystem>

namespace ewald {

/// Whether another program's file is HDF5 that surely holds no detector frames. hdf5.cpp sets it, so that programs
/// without outputs in that format need not link HDF5.
inline bool (*is_hdf5_without_frames)(const std::filesystem::path& file) = nullptr;

}  // namespace ewald
