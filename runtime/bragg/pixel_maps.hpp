// Tables with an entry for each pixel of a detector.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/bragg/frame.hpp"

namespace ewald::bragg {

/// A set bit for each pixel that lies on no panel, or in any mask.
std::vector<std::uint32_t> make_mask(const Frame& frame, const Masks& masks);
/// The part of that which depends on the wavelength and on where the panels are: `mask` becomes `others` and the
/// rings. Its time goes with the rows, not with the pixels.
void mask_rings(const model::Detector& detector, const model::Beam& beam, std::vector<Masks::ResolutionRange> rings,
                std::span<const std::uint32_t> others, std::span<std::uint32_t> mask);

/// What the rings of spot finding are drawn for. It is rounded, so that frames whose distance or beam varies a little
/// share one map, and which one does not depend on the frames before. A pixel then lies less than a pixel's width
/// from the scattering angles of its ring.
struct RingGeometry {
  RingGeometry(const model::Detector& exact_detector, const model::Beam& exact_beam);
  bool operator==(const RingGeometry&) const = default;

  model::Detector detector;
  model::Beam beam;
};

/// Calls a function for each of so many bands of an image, in any order or side by side.
using BandLoop = std::function<void(std::size_t bands, const std::function<void(std::size_t)>&)>;
void band_by_band(std::size_t bands, const std::function<void(std::size_t)>& work);

struct RingMap {
  int rings = 0;
  std::vector<std::uint16_t> of_pixel;
};
RingMap make_ring_map(const model::Detector& detector, const model::Beam& beam, const BandLoop& loop = band_by_band);
/// FindSpots's inverse of the map.
std::vector<std::uint32_t> make_ring_runs(const RingMap& map, std::span<const std::uint32_t> mask,
                                          const BandLoop& loop = band_by_band);

}  // namespace ewald::bragg
