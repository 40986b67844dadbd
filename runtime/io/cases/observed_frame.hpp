// A likelihood's pixels from a detector's frame, and its shoeboxes from a DIALS reflection table.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/diffraction/diffraction.hpp"

namespace ewald::simulate {

/// By its extension, before any .gz or .bz2.
bool names_refl(const std::filesystem::path& file);
/// In lower case, without the folder and any .gz or .bz2.
std::filesystem::path unpacked_name(const std::filesystem::path& file);
/// Whether the names differ only in their digits and their compression.
bool are_of_one_series(const std::filesystem::path& a, const std::filesystem::path& b);

/// Which rows of a table belong to a shot.
struct ReflRowFilter {
  std::size_t experiment = 0;  // Its place in its list, which counts if it or the table has no identifier.
  std::string identifier{};
  std::optional<int> frame{};  // Of a sweep.
};

/// The bounding boxes, less what lies outside their panels. Throws InputError, naming the file.
std::vector<diffraction::Shoebox> read_refl_shoeboxes(const std::filesystem::path& file, const ReflRowFilter& filter,
                                                      const diffraction::Detector& detector);

struct FrameChoice {
  std::filesystem::path file;
  std::optional<std::size_t> index{};  // From 0. A file of several frames needs it.
  std::filesystem::path experiment{};  // A list that describes this frame, for its gain, masks and trusted range.
  std::optional<int> number{};         // If the file holds one frame, its name must end in this.
};

/// A frame's photons, panel after panel.
class ObservedFrame {
 public:
  /// Waits for the engine. Throws InputError, naming the file, also if its panels are not the detector's.
  ObservedFrame(Engine& engine, const FrameChoice& choice, const diffraction::Detector& detector);

  /// One for each pixel of the boxes, or without boxes of the detector. `background` has the photons of every pixel,
  /// and is negative where the model is blind. If it is empty, each box gets a plane through the pixels around it.
  std::vector<diffraction::Observation> observations(std::span<const diffraction::Shoebox> boxes,
                                                     std::span<const float> background, double read_noise) const;

 private:
  template <class F>
  void each_pixel(const diffraction::Shoebox& box, int margin, const F& visit) const;
  /// The background is its product with place_in(box, pixel).
  std::optional<Vec3> plane_around(const diffraction::Shoebox& box, std::span<const int> boxes_on_pixel,
                                   double read_noise) const;
  /// 1, and the offsets from the box's corner.
  Vec3 place_in(const diffraction::Shoebox& box, std::size_t pixel) const;

  int width_, height_;
  std::vector<float> photons_;  // NaN if masked or saturated.
};

}  // namespace ewald::simulate
