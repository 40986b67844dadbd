// What goes into the Integrator, and what comes out.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "codelets/bragg/frames/decode.hpp"
#include "codelets/bragg/integrate/integrate.hpp"
#include "codelets/bragg/records.hpp"
#include "codelets/core/error.hpp"
#include "runtime/engine/array.hpp"
#include "runtime/engine/buffer.hpp"
#include "runtime/model/experiment.hpp"
#include "runtime/model/reflection_table.hpp"

namespace ewald::bragg {

/// One frame cannot be read or decoded. A stream reports it in that frame's result, and goes on.
class DamagedFrame : public InputError {
 public:
  using InputError::InputError;
};

/// An image as its file holds it. It goes to a device like this.
struct StoredImage {
  Array<std::uint8_t> bytes;
  Packing packing;
  int width = 0, height = 0;

  /// Checks the sizes and the digest, and finds the blocks of an LZ4 chunk. A reader may call this to take the work
  /// off the thread that submits. Throws DamagedFrame.
  void check();
  std::vector<std::uint32_t> block_starts;
  std::uint32_t block_bytes = 0;
  /// The MD5 that the file gives the packed bytes, until they are found to match it.
  std::optional<std::array<std::uint8_t, 16>> md5{};
};

/// Drops the digests that match. Sixteen images take no longer than one.
void check_digests(std::span<StoredImage* const> images);

struct Frame {
  StoredImage image;
  /// In the place of `image`: detector units that are already in the graph, row by row.
  Buffer<const std::int32_t> pixels;
  model::Beam beam;
  std::shared_ptr<const model::Detector> detector;
  /// Optional: a byte for each pixel of the image, which is masked unless that is 0.
  std::shared_ptr<const std::vector<std::uint8_t>> bad_pixels;
  /// At most 8, which are integrated as they are. A frame with none is indexed, if the settings say how.
  std::vector<model::Crystal> crystals;
  /// In the place of crystals: just these are integrated, with the settings' radii, and no spots are sought.
  std::optional<std::vector<Reflection>> centres;
};

/// In pixels of the whole image.
struct Masks {
  struct Disc {
    double x, y, radius;
  };
  struct ResolutionRange {
    double d_max, d_min;  // Å
  };
  std::vector<model::Rectangle> rectangles;
  std::vector<Disc> discs;
  std::vector<ResolutionRange> rings;
};

/// The powder rings of hexagonal ice.
std::vector<Masks::ResolutionRange> ice_rings();

struct KnownCell {
  model::UnitCell cell;
  model::SpaceGroup space_group;
  int most_crystals = 3;           // On one frame.
  double length_tolerance = 0.02;  // How far refinement may take a length, relative to the cell's.
};

/// Indexing of the caller's own. It gets one still or one sweep without a crystal, and its spots as find_spots gives
/// them. It returns a copy of that experiment for each crystal that it finds, and may refine the beam and the detector
/// there. It never runs on a worker, so it may use the engine and wait. With several GPUs, several threads call it.
using Indexer =
    std::function<std::vector<model::Experiment>(const model::Experiment&, const model::ReflectionTable& spots)>;

struct Settings {
  Mode mode = Mode::gaussian;
  std::optional<Radii> radii;  // By default from the size of each frame's spots.
  bool overlap = false;
  bool radial_background = false;
  double d_min = 0;                // Å; 0 reaches the detector's corners.
  double spot_probability = 1e-4;  // That a pixel of the background counts as strong.
  std::optional<KnownCell> known_cell;
  Masks masks;
  Indexer indexer{};  // In the place of indexing with the known cell.

  bool indexes() const { return known_cell || indexer; }
  void forget_indexing() {
    known_cell.reset();
    indexer = nullptr;
  }
  /// Throws InputError.
  void validate() const;
};

struct FoundCrystal {
  model::Crystal crystal;
  int indexed_spots = 0;    // 0 for a crystal that was given with its rocking width.
  double rms_distance = 0;  // Of those from their predictions, in pixels.
};

struct FrameResult {
  std::string damage;  // Why the frame has no results. Empty for a sound one.
  model::Beam beam;
  std::shared_ptr<const model::Detector> detector;
  Radii radii;
  Array<Spot> spots;
  std::vector<FoundCrystal> crystals;
  /// Every prediction, in the order of crystal, h, k and l, and what was measured of it.
  Array<Reflection> reflections;
  Array<Measurement> measurements;

  bool is_hit() const { return spots.size() >= least_spots_of_hit; }
};

/// For a caller that cannot go on without the frame. Throws DamagedFrame.
inline void require_sound(std::int64_t frame, const FrameResult& result) {
  if (!result.damage.empty()) throw DamagedFrame("frame " + std::to_string(frame) + ": " + result.damage);
}

/// No file or table lists a reflection that has neither value.
inline bool is_measured(const Measurement& m) { return !std::isnan(m.i_sum) || !std::isnan(m.i_prf); }

}  // namespace ewald::bragg
