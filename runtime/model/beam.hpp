#pragma once

#include "codelets/core/linear.hpp"

namespace ewald::model {

/// In DIALS's laboratory frame, where the beam usually travels along -z and y is up.
struct Beam {
  Vec3 direction{0, 0, -1};  // Of travel, as a unit vector. An .expt file holds the opposite.
  double wavelength = 1;     // Å
  Vec3 polarization_normal{0, 1, 0};
  double polarization_fraction = 0.999;

  /// The incident wave vector, in 1/Å.
  Vec3 s0() const { return direction / wavelength; }
  bool operator==(const Beam&) const = default;
};

}  // namespace ewald::model
