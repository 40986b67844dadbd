#pragma once

#include <cmath>

namespace ewald::io {

/// A frame's rotation in degrees, or 0 for a still. Beamlines that refuse a width of 0 take stills with 0.001°.
inline double step_or_zero(double degrees) {
  constexpr double min_step = 1.5e-3;
  return std::abs(degrees) > min_step ? degrees : 0;
}

}  // namespace ewald::io
