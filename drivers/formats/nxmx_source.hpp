// One HDF5 dataset of frames.
#pragma once

#include <array>
#include <optional>

#include "drivers/formats/nxmx.hpp"

namespace ewald::formats {

/// It is made, used and destroyed under hdf5_mutex, but for read_stored.
class NxmxFile::Source {
 public:
  Source(const Part& part, int width, int height);
  ~Source();

  /// Returns the address of a chunk that is left for read_stored, so that several threads can read at once.
  std::optional<haddr_t> read(Engine& engine, std::size_t index, bragg::StoredImage& image) const;
  bool read_stored(haddr_t address, const Array<std::uint8_t>& bytes) const;
  /// Empty if the pixels are unsigned, or cannot be read.
  std::vector<std::int32_t> signed_pixels(std::size_t index, int width, int rows) const;

 private:
  bool read_plain(std::size_t index, int width, int rows, hid_t type, void* to) const;
  /// The size of the frame's last chunk, or 0 if any of them was never written.
  hsize_t stored_size(std::size_t index, int width, int height) const;
  bool is_all_fill(const Array<std::uint8_t>& bytes) const;

  hdf5::Reader file_;
  hdf5::Id dataset_, type_;
  bragg::Packing packing_;
  std::array<hsize_t, 3> chunk_{};  // Zero if there are no chunks.
  std::array<std::uint8_t, 4> fill_{};
  int descriptor_ = -1;
};

}  // namespace ewald::formats
