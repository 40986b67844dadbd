// NXmx files, and the older masters of Eiger detectors.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <vector>

#include "drivers/formats/hdf5.hpp"
#include "runtime/bragg/frame.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::formats {

/// HDF5 is serial. Code that uses it while frames are being read holds this.
std::mutex& hdf5_mutex();

bool is_hdf5(const std::filesystem::path& file);

/// Throws InputError, naming the file and the object, also if a file that holds some of the frames is missing.
class NxmxFile {
 public:
  explicit NxmxFile(const std::filesystem::path& master);
  ~NxmxFile();

  std::size_t frames() const { return frames_; }
  int width() const { return width_; }
  int height() const { return height_; }
  /// Null if there is no mask.
  const std::shared_ptr<const std::vector<std::uint8_t>>& bad_pixels() const { return bad_pixels_; }
  bool is_sweep() const;

  /// One for each frame, or one for all.
  std::vector<model::Beam> beams() const;
  model::Detector detector() const;

  /// Leaves LZ4 chunks compressed. Thread-safe. Throws DamagedFrame.
  bragg::StoredImage read(Engine& engine, std::size_t index) const;

 private:
  /// Consecutive frames of one dataset.
  struct Part {
    std::filesystem::path file;
    std::string dataset;
    std::size_t first = 0, count = 0;
    std::size_t first_in_dataset = 0;
  };
  class Source;

  void add_dataset(const std::string& name);
  bool add_virtual_sources(const std::string& name, hid_t properties, std::size_t count);
  void read_mask();

  std::filesystem::path path_;
  std::vector<Part> parts_;
  std::size_t frames_ = 0;
  int width_ = 0, height_ = 0;
  std::shared_ptr<const std::vector<std::uint8_t>> bad_pixels_;
  std::unique_ptr<hdf5::Reader> master_;
  mutable std::vector<std::pair<const Part*, std::shared_ptr<Source>>> open_;
};

}  // namespace ewald::formats
