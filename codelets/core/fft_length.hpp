#pragma once

#include <algorithm>
#include <cmath>

namespace ewald {

/// A length that FFT libraries take quickly. It is even, since real rows of odd length may be transformed in pairs, and
/// a row's rounding would then depend on its neighbour.
inline int fast_length(double least) {
  for (int length = std::max(4, 2 * static_cast<int>(std::ceil(least / 2)));; length += 2) {
    int rest = length;
    for (const int factor : {2, 3, 5}) {
      while (rest % factor == 0) rest /= factor;
    }
    if (rest == 1) return length;
  }
}

}  // namespace ewald
