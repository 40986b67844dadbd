#include "runtime/bragg/pixel_maps.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "runtime/bragg/geometry_tables.hpp"

namespace ewald::bragg {
namespace {

/// Two panels side by side, 40 mm away on an arm that is turned by `turn`.
model::Detector detector_on_arm(Vec3 turn, double distance = 40) {
  model::Detector detector;
  for (const int i : {0, 1}) {
    detector.panels.push_back({.origin = rotation(turn) * Vec3{-31.234 + 32 * i, 20.71, -distance},
                               .fast = rotation(turn) * Vec3{1, 0, 0},
                               .slow = rotation(turn) * Vec3{0, -1, 0},
                               .pixel_fast = 0.172,
                               .pixel_slow = 0.172,
                               .width = 171,
                               .height = 203,
                               .image_x = 171 * i});
  }
  return detector;
}

double two_theta_at(const model::Panel& panel, const model::Beam& beam, int x, int y) {
  return std::acos(dot(unit(panel.position(x + 0.5, y + 0.5)), beam.direction));
}

const std::vector<Vec3> arms{{}, {0.004, -0.003, 0.3}, {0.1, 0.6, 0.2}, {0, 1.5, 0}, {1.9, 0.3, 0.1}, {0.1, 3, 0.5}};

TEST(PixelMaps, MaskThePixelsOfEachRingOnAnyArm) {
  std::vector<Masks::ResolutionRange> rings = ice_rings();
  rings.insert(rings.end(), {{HUGE_VAL, 30}, {3.8, 3.5}, {0.8, 0.7}, {0.62, 0.6}, {0.51, 0.3}});
  for (const Vec3 arm : arms) {
    Frame frame{.detector = std::make_shared<model::Detector>(detector_on_arm(arm))};
    frame.beam.wavelength = 1;
    const std::vector<std::uint32_t> mask = make_mask(frame, {.rings = rings});
    int masked = 0;
    for (int pixel = 0; pixel < 342 * 203; ++pixel) {
      const model::Panel& panel = frame.detector->panels[pixel % 342 / 171];
      const double d = 0.5 / std::sin(two_theta_at(panel, frame.beam, pixel % 171, pixel / 342) / 2);
      const bool expected =
          std::ranges::any_of(rings, [&](const auto& ring) { return d >= ring.d_min && d <= ring.d_max; });
      ASSERT_EQ((mask[pixel / 32] >> pixel % 32 & 1) != 0, expected) << "pixel " << pixel << ", arm " << length(arm);
      masked += expected ? 1 : 0;
    }
    EXPECT_GT(masked, 1000);
  }
}

TEST(PixelMaps, KeepRingsNarrowThoughTheirGeometryIsRounded) {
  const model::Beam beam{.direction = unit({0.00105, -0.0007, -1})};
  for (const Vec3 arm : arms) {
    const model::Detector detector = detector_on_arm(arm, 41.2);
    const RingGeometry rounded(detector, beam);
    const RingMap map = make_ring_map(rounded.detector, rounded.beam);
    std::vector<std::pair<double, double>> ranges(map.rings, {pi, 0});
    for (int pixel = 0; pixel < 342 * 203; ++pixel) {
      const double angle = two_theta_at(detector.panels[pixel % 342 / 171], beam, pixel % 171, pixel / 342);
      auto& [least, most] = ranges[map.of_pixel[pixel]];
      least = std::min(least, angle);
      most = std::max(most, angle);
    }
    // Four pixels where the detector is nearest, and less than one more.
    for (const auto& [least, most] : ranges) EXPECT_LT(most - least, 5 * 0.172 / 41.2) << "arm " << length(arm);
  }
}

TEST(PixelMaps, ServeFramesWhoseDistanceVariesWithFewGeometries) {
  std::vector<RingGeometry> geometries;
  for (int i = 0; i < 100; ++i) {
    const RingGeometry rounded(detector_on_arm(arms[1], 40 + 0.01 * i), {});
    if (std::ranges::count(geometries, rounded) == 0) geometries.push_back(rounded);
  }
  EXPECT_LE(geometries.size(), 4U);
}

}  // namespace
}  // namespace ewald::bragg
