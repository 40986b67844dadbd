// Each SIMD lane holds a pixel, and a vector's pixels share a tile.
#include "codelets/diffraction/spot_path.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "codelets/diffraction/spots.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/diffraction/spot_path.cpp"
#include <hwy/foreach_target.h>
// The rest is compiled once for each target.
#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::diffraction::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;

// clang-format off
#include "codelets/diffraction/lanes_simd.inc"
#include "codelets/diffraction/algebra.inc"
#include "codelets/diffraction/rays.inc"
#include "codelets/diffraction/reflections.inc"
#include "codelets/diffraction/spot_path.inc"
// clang-format on

/// How many of the `count` pixels from `first` on follow each other along one row of one tile.
std::uint32_t run_from(const Scene& scene, std::uint32_t first, std::uint32_t count, const PixelAddress& start) {
  count = std::min({count, spot_tile_edge - start.fast % spot_tile_edge, scene.panel_width - start.fast});
  for (std::uint32_t i = 1; scene.list != nullptr && i < count; ++i) {
    const PixelAddress next = address_of(scene, first + i);
    if (next.panel != start.panel || next.slow != start.slow || next.fast != start.fast + i) return i;
  }
  return count;
}

}  // namespace

HWY_FLATTEN void sum_spots(const Scene& scene, const std::byte* crystal, const Targets& targets, std::uint32_t count) {
  for (std::uint32_t place = 0, run = 0; place < count; place += run) {
    const PixelAddress start = address_of(scene, targets.first_pixel + place);
    const TileSpots tile(scene.spots, crystal, tile_of(scene, start.panel, start.fast, start.slow));
    run = run_from(scene, targets.first_pixel + place, count - place, start);
    for (std::uint32_t done = 0; done < run && tile.first != tile.end; done += lanes) {
      const std::uint32_t filled = std::min<std::uint32_t>(lanes, run - done);
      PixelLanes pixels{scene.panel + start.panel,
                        op::Iota(RealTag(), start.fast + done),
                        1.0 * start.slow,
                        {op::FirstN(RealTag(), filled)},
                        {}};
      for (std::uint32_t i = 0; i < lanes; ++i) pixels.place[i] = place + done + std::min(i, filled - 1);
      sum_plain_spots(scene, tile, targets, pixels);
      for (int pass = 1; pass < scene.passes; ++pass) sum_moving_spots(scene, tile, targets, pixels, pass);
    }
  }
}

}  // namespace ewald::diffraction::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::diffraction {

HWY_EXPORT(sum_spots);

void sum_spot_path(const Scene& scene, const std::byte* crystal, const Targets& targets, std::uint32_t count) {
  HWY_DYNAMIC_DISPATCH(sum_spots)(scene, crystal, targets, count);
}

}  // namespace ewald::diffraction
#endif
