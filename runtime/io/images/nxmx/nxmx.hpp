// The frames of NXmx files, and of the older masters of Eiger detectors.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <set>
#include <vector>

#include "runtime/bragg/frame.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/io/images/nxmx/nxmx_master.hpp"
#include "runtime/io/images/pixel_mask.hpp"

namespace ewald::io {

/// Consecutive frames of one dataset.
struct FrameRun {
  std::filesystem::path file;
  std::string dataset;
  std::size_t first = 0, count = 0;
  std::size_t first_in_dataset = 0;
  std::size_t channel = 0;  // If the dataset has four dimensions.
};

/// What stored values mean: photons = (value - pedestal) / gain, and a value outside the range is a flag.
struct PixelScale {
  double gain = 1, pedestal = 0;
  double min_value = INT32_MIN, max_value = INT32_MAX;
};

/// It holds no file open: all objects of this class share a few that are. Throws InputError, naming the file and the
/// object, also if a file is missing from the middle of the frames.
class NxmxFrames {
 public:
  explicit NxmxFrames(const NxmxMaster& master);
  ~NxmxFrames();
  NxmxFrames(const NxmxFrames&) = delete;
  NxmxFrames& operator=(const NxmxFrames&) = delete;

  std::size_t size() const { return size_; }
  /// Why the frames end before the master says, as those of an aborted collection do. Otherwise empty.
  const std::string& early_end() const { return early_end_; }
  int width() const { return width_; }
  int height() const { return height_; }
  /// Every other file that the master links to, or that holds some of its frames.
  const std::set<std::filesystem::path>& files() const { return files_; }
  const FrameRun& run_of(std::size_t index) const;
  PixelScale scale(std::size_t index) const;

  /// These are thread-safe. The mask is null if there is none.
  PixelMask mask() const;
  /// Leaves LZ4 chunks compressed. Throws DamagedFrame.
  bragg::StoredImage read(Engine& engine, std::size_t index) const;
  /// Empty if they cannot be read.
  std::vector<std::int32_t> first_rows(std::size_t index, int rows) const;
  bool is_signed() const { return is_signed_; }

 private:
  void add_datasets(const NxmxMaster& master);
  /// False if the collection ends at it.
  bool add_dataset(const NxmxMaster& master, const std::string& name);
  bool add_virtual_sources(const hdf5::Reader& owner, const std::string& name, std::size_t count, std::size_t channel);
  void require_whole(const hdf5::Reader& file, const std::string& name, int depth);
  /// The dataset behind external links; or behind a mapping of a virtual dataset. Nothing if it is missing.
  std::optional<FrameRun> follow_links(const hdf5::Reader& file, const std::string& name, int depth = 0);
  std::optional<FrameRun> source_of(const hdf5::Reader& owner, hid_t properties, std::size_t mapping);
  void read_scale(const NxmxMaster& master, int value_bits, bool is_float);

  std::filesystem::path path_;
  std::set<std::filesystem::path> files_;
  std::vector<FrameRun> runs_;
  std::size_t size_ = 0;
  std::string early_end_;
  std::string missing_;                 // The file or the dataset that was last not found.
  std::optional<double> first_number_;  // The first frame's image_nr_low in the data files.
  int width_ = 0, height_ = 0;
  bool is_signed_ = false;
  PixelScale scale_;
  std::vector<double> factors_{1}, offsets_{0};  // One for all frames, or one for each.
  std::vector<std::string> mask_names_;
  mutable PixelMask::weak_type mask_;
};

}  // namespace ewald::io
