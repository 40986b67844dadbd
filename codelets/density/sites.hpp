// Atoms and weighted reflections, as the direct sums and the backward pass see them.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "codelets/density/box.hpp"

namespace ewald::density {

struct Site {
  Vec3 fraction;     // From 0 to 1.
  Mat3 b;            // 8π² U
  double narrowest;  // Its least eigenvalue.
  double occupancy;
  std::int64_t element;  // An index in the table of Form.
};

/// Σ amplitude · exp(-b / 4d²) + i · imaginary
struct Form {
  static constexpr int max_terms = 5;
  double amplitude[max_terms], b[max_terms];
  double imaginary;
  std::int64_t terms;
};

/// A loss's derivatives by F(h) and F(-h), each as ∂/∂Re + i ∂/∂Im.
struct ReflectionWeight {
  Complex<double> plus, minus;
};

/// A loss's derivatives by one site. `b` is by an isotropic B factor that is added to its tensor.
struct SiteGradient {
  Vec3 fraction;
  double occupancy, b;
};

EWALD_HOST_DEVICE inline Complex<double> times(Complex<double> a, Complex<double> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/// If F(h) changes by f z and F(-h) by f z*, the loss changes by the real part of z times this.
EWALD_HOST_DEVICE inline Complex<double> joint_weight(const ReflectionWeight& weight, Complex<double> f) {
  const Complex<double> plus = times({weight.plus.re, -weight.plus.im}, f);
  const Complex<double> minus = times(weight.minus, {f.re, -f.im});
  return {plus.re + minus.re, plus.im + minus.im};
}

/// Under an operation, an atom at x gives reflection h the phase 2π (index·x + turns).
struct Mate {
  EWALD_HOST_DEVICE Mate(const std::array<int, 3>& hkl, const Operation& operation) {
    int phase = 0;
    for (int i = 0; i < 3; ++i) {
      for (int j = 0; j < 3; ++j) index[j] += hkl[i] * operation.rotation[i][j];
      phase += hkl[i] * operation.translation[i];
    }
    turns = 1.0 * wrap(phase, Operation::denominator) / Operation::denominator;
  }
  EWALD_HOST_DEVICE Vec3 vector() const { return {1.0 * index[0], 1.0 * index[1], 1.0 * index[2]}; }

  int index[3] = {0, 0, 0};
  double turns;
};

EWALD_HOST_DEVICE inline Complex<double> phasor(double length, double turns) {
  return {length * std::cos(2 * pi * turns), length * std::sin(2 * pi * turns)};
}

}  // namespace ewald::density
