#pragma once

#include <vector>

#include "codelets/core/linear.hpp"

namespace ewald::model {

/// Consecutive frames of a crystal that turns steadily. Frame n covers z in [n - 1, n). At the angle phi, a
/// reflection is at rotation(phi * axis) * mount * A * hkl.
struct Sweep {
  Vec3 axis{1, 0, 0};  // A unit vector in the laboratory.
  Mat3 mount;          // The fixed rotation: that of the goniometer's other circles.
  int first_frame = 1, frames = 0;
  double start = 0, step = 0;  // Degrees.

  double angle_at(double z) const { return start + (z - first_frame + 1) * step; }
};

/// One rotation of a goniometer.
struct Circle {
  Vec3 axis;
  double angle;  // Degrees.
};

/// Sets the axis and the mount. The circles are listed from the crystal outwards.
inline void mount_on(Sweep& sweep, const std::vector<Circle>& circles, std::size_t scanned) {
  sweep.axis = circles[scanned].axis;
  sweep.mount = {};
  for (std::size_t i = 0; i < circles.size(); ++i) {
    const Mat3 turn = i == scanned ? Mat3{} : rotation(circles[i].angle * degree * circles[i].axis);
    sweep.mount = turn * sweep.mount;
    if (i > scanned) sweep.axis = turn * sweep.axis;
  }
}

/// A scan-varying model: the crystal's matrix A at equal steps of z, and linear between them. Empty if A is constant.
struct Drift {
  double first_z = 0, last_z = 0;
  std::vector<Mat3> reciprocals;
};

}  // namespace ewald::model
