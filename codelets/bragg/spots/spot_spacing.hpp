// How near a lattice's spots come to each other, and the radii that keep them apart.
#pragma once

#include <cmath>

#include "codelets/bragg/geometry.hpp"
#include "codelets/bragg/integrate/predict_steps.hpp"

namespace ewald::bragg {

/// In pixels: the shortest step of the reciprocal lattice, as it appears where the panel is nearest.
EWALD_HOST_DEVICE inline double spot_spacing(const Mat3& axes, char centring, double wavelength,
                                             const PanelGeometry& panel) {
  constexpr int reach = 3;  // 003 is the first reflection on the long axis of a rhombohedral lattice.
  const Mat3 reciprocal = inverse(axes);
  double least = INFINITY;
  for (int h = 0; h <= reach; ++h) {
    for (int k = -reach; k <= reach; ++k) {
      for (int l = -reach; l <= reach; ++l) {
        const Vec3 q = reciprocal * Vec3{1.0 * h, 1.0 * k, 1.0 * l};
        if (dot(q, q) > 0 && centring_allows(centring, h, k, l)) least = std::fmin(least, dot(q, q));
      }
    }
  }
  return std::sqrt(least) * wavelength * std::abs(dot(panel.origin, panel.normal)) / panel.pixel_fast;
}

/// A disc that reaches well into its neighbour's spot is cut to half of their distance, so that no pixel is in two.
EWALD_HOST_DEVICE inline Radii radii_within(double spacing, const Radii& radii) {
  constexpr double max_reach = 0.65;  // Of the spacing.
  constexpr double min_disc = 1.5;
  if (radii.disc <= max_reach * spacing) return radii;
  const auto disc = static_cast<float>(std::fmax(std::rint(spacing) / 2, min_disc));
  return {disc, disc + 1.5F, disc + 7};
}

}  // namespace ewald::bragg
