// Spots as Gaussians on the detector, and the square tiles of each panel that list them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/diffraction/scene.hpp"

namespace ewald::diffraction {

inline constexpr std::uint32_t spot_tile_edge = 16;
/// A spot ends at 2e-9 of its height.
inline constexpr double max_squared_spot_deviate = 40;

/// A subpixel at (dx, dy) pixels from the centre gets height × exp(−(xx dx² + 2 xy dx dy + yy dy²) / 2).
template <class S>
struct SpotShape {
  S height;  // Without the scale factor.
  S x, y;
  S xx, xy, yy;
};

struct alignas(16) Spot {
  SpotShape<double> shape;
  double ridge_slope;  // Of the brightest x of each row, by y.
  double y_precision;  // Along that ridge.
  double scale, wavelength;
  Vector<std::int32_t> index;
  std::int32_t key;  // That of its scale factor, or −1.
  std::int32_t subpixels;
};

struct alignas(16) MovingSpot {
  SpotShape<Dual> shape;
};

EWALD_HOST_DEVICE inline std::uint32_t tiles_along(std::uint32_t pixels) { return (pixels - 1) / spot_tile_edge + 1; }

EWALD_HOST_DEVICE inline std::uint32_t tile_of(const Settings& settings, std::uint32_t panel, std::uint32_t fast,
                                               std::uint32_t slow) {
  return (panel * tiles_along(settings.panel_height) + slow / spot_tile_edge) * tiles_along(settings.panel_width) +
         fast / spot_tile_edge;
}

/// The spots that may reach one tile.
struct TileSpots {
  EWALD_HOST_DEVICE TileSpots(const SpotSections& sections, const std::byte* crystal, std::uint32_t tile)
      : spots(sections.spots.in(crystal)),
        moving_spots(sections.moving_spots.in(crystal)),
        first(sections.tile_spots.in(crystal) + sections.tile_starts.in(crystal)[tile]),
        end(sections.tile_spots.in(crystal) + sections.tile_starts.in(crystal)[tile + 1]) {}

  const Spot* spots;
  const MovingSpot* moving_spots;
  const std::uint32_t *first, *end;  // Their numbers, which rise.
};

}  // namespace ewald::diffraction
