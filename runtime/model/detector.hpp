#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codelets/core/linear.hpp"

namespace ewald::model {

/// The pixels x0 <= x < x1, y0 <= y < y1.
struct Rectangle {
  int x0 = 0, y0 = 0, x1 = 0, y1 = 0;
  bool operator==(const Rectangle&) const = default;
};

/// A flat panel in the laboratory frame, with lengths in mm. Pixel (i, j) covers [i, i + 1) x [j, j + 1), and i runs
/// along the fast axis.
struct Panel {
  std::string name;
  Vec3 origin;  // The outer corner of pixel (0, 0).
  Vec3 fast{1, 0, 0};
  Vec3 slow{0, -1, 0};
  double pixel_fast = 0, pixel_slow = 0;
  int width = 0, height = 0;     // Pixels along the fast and the slow axis.
  int image_x = 0, image_y = 0;  // Where pixel (0, 0) lies in the detector's image.

  std::string material;
  double thickness = 0;
  double mu = 0;          // Attenuation coefficient, in 1/mm.
  bool parallax = false;  // Whether positions allow for the depth at which photons are absorbed.

  double trusted_min = 0, trusted_max = 2147483647;  // In detector units; both ends are included.
  double gain = 1;                                   // Detector units per photon.
  double pedestal = 0;
  std::vector<Rectangle> mask;

  Vec3 normal() const { return cross(fast, slow); }
  /// From the sample to the panel's plane.
  double distance() const { return std::abs(dot(origin, normal())); }
  /// The laboratory position of pixel coordinates (x, y).
  Vec3 position(double x, double y) const { return origin + x * pixel_fast * fast + y * pixel_slow * slow; }
  bool operator==(const Panel&) const = default;
};

struct Detector {
  std::vector<Panel> panels;

  /// Of the one image that holds every panel.
  int image_width() const;
  int image_height() const;
  /// Places the panels below one another in the image.
  void stack_panels();
  bool panels_overlap_in_image() const;
  /// Throws InputError, naming the panel and the value, for a detector that cannot exist.
  void validate() const;
  bool operator==(const Detector&) const = default;
};

/// A sensor's attenuation coefficient in 1/mm at a wavelength in Å, or 0 if the material is not known. Silicon is.
double attenuation(std::string_view material, double wavelength);

}  // namespace ewald::model
