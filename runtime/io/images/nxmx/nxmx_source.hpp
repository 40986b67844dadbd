// One HDF5 dataset of frames.
#pragma once

#include <array>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/io/images/nxmx/nxmx.hpp"

namespace ewald::io {

/// It is made, used and destroyed under hdf5_mutex.
class FrameDataset {
 public:
  FrameDataset(const FrameRun& run, int width, int height);
  ~FrameDataset();
  FrameDataset(const FrameDataset&) = delete;
  FrameDataset& operator=(const FrameDataset&) = delete;

  int stored_bits() const { return stored_bits_; }
  bool is_signed() const { return packing_.is_signed; }
  bool is_float() const { return is_float_; }

  /// Walks through all of the dataset's chunks, so call it once for each dataset.
  void require_fitting_chunks(const FrameRun& run) const;
  /// Lets go of the lock while it needs no HDF5, so that several threads can read at once.
  bragg::StoredImage read(Engine& engine, std::size_t index, std::unique_lock<std::mutex>& lock) const;
  /// Empty if they cannot be read.
  std::vector<std::int32_t> first_rows(std::size_t index, int rows) const;

 private:
  using Place = std::array<hsize_t, 4>;
  /// Without the channel if the dataset has three dimensions.
  Place place(hsize_t frame, hsize_t channel, hsize_t row, hsize_t column) const {
    return rank_ == 4 ? Place{frame, channel, row, column} : Place{frame, row, column};
  }
  void choose_unpacking(const FrameRun& run, const hdf5::Id& properties, bool has_frame_chunks);
  bool read_plain(std::size_t index, int rows, hid_t type, void* to) const;
  /// The size of the frame's last chunk, or 0 if any of them was never written.
  hsize_t stored_size(std::size_t index) const;
  /// Whether finding a chunk's address takes HDF5 less time than reading the chunk.
  bool is_quick_to_find(std::size_t index, hsize_t size) const;
  /// A frame's one chunk as it is stored, and a bit for each filter that its writer skipped.
  std::pair<Array<std::uint8_t>, unsigned> read_chunk(Engine& engine, std::size_t index, hsize_t size,
                                                      std::unique_lock<std::mutex>& lock) const;
  bool is_all_fill(const Array<std::uint8_t>& bytes) const;

  hdf5::Reader file_;
  hdf5::Id dataset_, type_;
  bragg::Packing packing_;
  int width_, height_, rank_ = 3, stored_bits_ = 0;
  hsize_t channel_;
  Place chunk_{};  // Frames, channels, rows and columns. Zero if there are no chunks.
  std::array<std::uint8_t, 4> fill_{};
  bool takes_chunks_ = false;  // Each is a frame, and needs nothing of HDF5's filters or conversions.
  bool is_gzip_ = false, is_shuffled_ = false, is_zstandard_ = false, is_float_ = false;
  int descriptor_ = -1;
  double seconds_per_step_ = 0;                   // HDF5 finds a chunk's address by walking through those before it.
  mutable std::optional<hsize_t> checked_layer_;  // The layer of chunks that held the latest frame.
};

/// Closes the files that NxmxFrames keeps open, so that they are seen anew if they have grown.
void close_frame_datasets();

}  // namespace ewald::io
