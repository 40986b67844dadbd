// The constants of an exponential with half the instructions of a library's, for having no branch and no special case.
// It is right to an ulp or two from -700 to 700, gives exp(-700) below that, and anything at all above.
#pragma once

namespace ewald::grid::short_exp {

inline constexpr double lowest = -700;
inline constexpr double log2_e = 1.4426950408889634;
/// ln 2 in two parts. The first has so few bits that its product with a whole number is exact.
inline constexpr double ln2_head = 0x1.62e42feep-1;
inline constexpr double ln2_tail = 0x1.a39ef35793c76p-33;
/// Adding this rounds to a whole number, and leaves it in the lowest bits.
inline constexpr double rounder = 0x1.8p52;

struct Series {
  static constexpr int degree = 13;
  double term[degree + 1]{1};

  constexpr Series() {
    for (int k = 1; k <= degree; ++k) term[k] = term[k - 1] / k;
  }
};

}  // namespace ewald::grid::short_exp
