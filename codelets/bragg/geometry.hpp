// Between reciprocal space, rays and pixels, in DIALS's conventions.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/records.hpp"

namespace ewald::bragg {

struct PanelGeometry {
  Vec3 origin, fast, slow, normal;  // mm
  Mat3 to_plane;                    // The inverse of the matrix with the columns fast, slow and origin.
  double pixel_fast, pixel_slow;
  double thickness, mu;
  double beam_x, beam_y;  // Where the beam meets the panel's plane, in pixels.
  double gain, pedestal;
  std::int32_t trusted_min, trusted_max;
  std::int32_t width, height, image_x, image_y;
  bool parallax;

  /// Only an integrating detector trusts values below no photons.
  EWALD_HOST_DEVICE bool has_read_noise() const { return trusted_min < pedestal; }
};

struct Point {
  double x, y;
};

/// From where a unit ray enters the sensor to where its photons are absorbed on average, in mm.
EWALD_HOST_DEVICE inline Point parallax_shift(const PanelGeometry& panel, Vec3 ray) {
  if (!panel.parallax) return {0, 0};
  const double path = panel.thickness / std::abs(dot(ray, panel.normal));
  const double depth = 1 / panel.mu - (path + 1 / panel.mu) * std::exp(-panel.mu * path);
  return {depth * dot(ray, panel.fast), depth * dot(ray, panel.slow)};
}

/// Where a unit ray is recorded on the panel's plane. False if it points away.
EWALD_HOST_DEVICE inline bool to_pixel(const PanelGeometry& panel, Vec3 ray, Point& pixel) {
  const Vec3 v = panel.to_plane * ray;
  if (!(v.z > 0)) return false;
  const Point shift = parallax_shift(panel, ray);
  pixel = {(v.x / v.z + shift.x) / panel.pixel_fast, (v.y / v.z + shift.y) / panel.pixel_slow};
  return true;
}

EWALD_HOST_DEVICE inline Vec3 to_ray(const PanelGeometry& panel, Point pixel) {
  const Vec3 position =
      panel.origin + pixel.x * panel.pixel_fast * panel.fast + pixel.y * panel.pixel_slow * panel.slow;
  const Point shift = parallax_shift(panel, unit(position));
  return unit(position - shift.x * panel.fast - shift.y * panel.slow);
}

/// The first panel that records a unit ray, or -1.
EWALD_HOST_DEVICE inline int find_panel(In<PanelGeometry> panels, Vec3 ray, Point& pixel) {
  for (std::size_t i = 0; i < panels.size; ++i) {
    const PanelGeometry& panel = panels[i];
    if (to_pixel(panel, ray, pixel) && pixel.x >= 0 && pixel.x < panel.width && pixel.y >= 0 &&
        pixel.y < panel.height) {
      return static_cast<int>(i);
    }
  }
  return -1;
}

/// A reciprocal lattice point, turned by the least angle that puts it on the Ewald sphere.
struct Passage {
  double length;         // Of q.
  double along, across;  // q's parts along the beam and across it.
  Vec3 outward;          // The direction of the second.
  double sin_theta, cos_theta;
  double dpsi;
  Vec3 ray;

  EWALD_HOST_DEVICE double tau() const { return dpsi * length; }
};

/// False if q lies on the beam or beyond the sphere's reach.
EWALD_HOST_DEVICE inline bool to_sphere(const BeamGeometry& beam, Vec3 q, Passage& p) {
  p.length = length(q);
  p.along = dot(q, beam.direction);
  const Vec3 rest = q - p.along * beam.direction;
  p.across = length(rest);
  p.sin_theta = 0.5 * beam.wavelength * p.length;
  if (!(p.across > 1e-12 && p.sin_theta < 1)) return false;
  p.outward = rest / p.across;
  p.cos_theta = std::sqrt(1 - p.sin_theta * p.sin_theta);
  p.dpsi = std::atan2(-p.sin_theta * p.across - p.cos_theta * p.along, p.cos_theta * p.across - p.sin_theta * p.along);
  p.ray = (1 - 2 * p.sin_theta * p.sin_theta) * beam.direction + 2 * p.sin_theta * p.cos_theta * p.outward;
  return true;
}

EWALD_HOST_DEVICE inline Vec3 to_reciprocal(const BeamGeometry& beam, const PanelGeometry& panel, Point pixel) {
  return (to_ray(panel, pixel) - beam.direction) / beam.wavelength;
}

EWALD_HOST_DEVICE inline double polarization(const BeamGeometry& beam, Vec3 ray) {
  const double in_plane = dot(ray, cross(beam.polarization_normal, beam.direction));
  const double normal = dot(ray, beam.polarization_normal);
  return beam.polarization_fraction * (1 - in_plane * in_plane) +
         (1 - beam.polarization_fraction) * (1 - normal * normal);
}

EWALD_HOST_DEVICE inline double quantum_efficiency(const PanelGeometry& panel, Vec3 ray) {
  const double absorption = panel.mu * panel.thickness;
  return absorption > 0 ? 1 - std::exp(-absorption / std::abs(dot(ray, panel.normal))) : 1;
}

}  // namespace ewald::bragg
