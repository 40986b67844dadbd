// Indices on a grid that repeats. Periods and divisors are positive.
#pragma once

#include "codelets/core/view.hpp"

namespace ewald {

EWALD_HOST_DEVICE inline int floor_divide(int value, int divisor) {
  return (value < 0 ? value - divisor + 1 : value) / divisor;
}

/// From 0 to period - 1. Most indices are within a period of that, and are spared the division.
EWALD_HOST_DEVICE inline int wrap(int index, int period) {
  if (index < 0) index += period;
  if (index >= period) index -= period;
  return index >= 0 && index < period ? index : index - floor_divide(index, period) * period;
}

}  // namespace ewald
