// The files that a case names. Cases that name the same file share what was read from it, and so its upload.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/density/density.hpp"
#include "runtime/diffraction/diffraction.hpp"
#include "runtime/io/cases/file_cache.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/reflections/structure_factor_file.hpp"

namespace ewald::simulate {

/// Where the rows of a list came from.
struct RowOrigin {
  std::filesystem::path file;
  std::vector<std::uint32_t> lines;     // Empty for a binary file.
  const char* row_name = "reflection";  // In a binary file.

  [[noreturn]] void fail(const diffraction::RowError& error) const;
};

template <class T>
struct FromFile {
  T value;
  RowOrigin origin;
};

template <class T>
using Shared = std::shared_ptr<const FromFile<T>>;

/// The keys of [structure_factors].
struct ReflectionSource {
  std::filesystem::path file, heavy_atoms;
  io::StructureFactorColumns columns;
  std::vector<Mat3> operations{Mat3{}};  // For text.
  Mat3 basis_change;                     // For MTZ and mmCIF.
  bool friedel = false;
  double default_value = 0;
  int channels = 1;
  std::optional<density::Settings> of_model;  // If the file is one of atoms.
};

struct LoadedReflections {
  diffraction::StructureFactors factors;
  std::vector<Mat3> crystal_operations;
  std::array<double, 6> unit_cell{};         // Zero unless the file has one.
  std::vector<diffraction::Miller> indices;  // Unless the file is text, whose rows these are.
};

/// Every function is thread-safe.
class SideFiles {
 public:
  /// `engine` is called only once something is ready to upload.
  explicit SideFiles(std::function<Engine&()> engine) : engine_(std::move(engine)) {}

  Engine& engine() const { return engine_(); }

  Shared<std::vector<diffraction::Source>> spectrum(const std::filesystem::path& file);
  Shared<std::vector<diffraction::MosaicBlock>> blocks(const std::filesystem::path& file);
  /// Waits for the engine if the file is a model of atoms.
  Shared<LoadedReflections> structure_factors(const ReflectionSource& source);
  Shared<diffraction::PixelSelection> pixels(const std::filesystem::path& file, bool are_boxes,
                                             const diffraction::Detector& detector);
  /// Stops early in a file with far more rows than the pixels that are `computed`.
  Shared<diffraction::Observations> observations(const std::filesystem::path& file, double background, double sigma,
                                                 std::size_t computed);
  Shared<std::vector<model::Experiment>> experiments(const std::filesystem::path& file);

  /// Roughly what everything that it has read so far takes in memory, whether or not it is still remembered.
  std::size_t bytes_read() const { return cache_.bytes_read(); }

 private:
  std::function<Engine&()> engine_;
  FileCache cache_;
};

/// Of a file of pixels or of shoeboxes. It needs no engine.
std::size_t count_pixels(const std::filesystem::path& file, bool are_boxes, const diffraction::Detector& detector);

/// What is wrong with a value of energy_eV or wavelength_A that was typed in another unit. Otherwise empty.
std::string unit_slip(std::string_view key, double value);

}  // namespace ewald::simulate
