// What both implementations of Predict share.
#pragma once

#include <cmath>

#include "codelets/bragg/integrate/predict.hpp"

namespace ewald::bragg {

EWALD_HOST_DEVICE inline double greatest_q(double d_min, double greatest_sin_theta, const BeamGeometry& beam) {
  const double on_detector = 2 * greatest_sin_theta / beam.wavelength;
  return d_min * on_detector > 1 ? 1 / d_min : on_detector;
}

/// A shell about the Ewald sphere that holds every reflection of one crystal. No point is nearer to the sphere along
/// an arc than along the radius, so the widest rocking curve bounds it.
struct Shell {
  EWALD_HOST_DEVICE Shell(const Predict::Params& params, const BeamGeometry& beam, const Lattice& lattice)
      : Shell(beam, inverse(lattice.axes), greatest_q(params.d_min, params.greatest_sin_theta, beam)) {
    const double width = 3 * (lattice.sigma0 + lattice.eta * q_max) + 1e-9;
    outer += width;
    inner = std::fmax(inner - width, 0.0);
    h_max = static_cast<int>(std::fmin(q_max * length(lattice.axes.row[0]), 16000.0));
    k_max = static_cast<int>(std::fmin(q_max * length(lattice.axes.row[1]), 16000.0));
  }
  /// The sphere itself.
  EWALD_HOST_DEVICE Shell(const BeamGeometry& beam, const Mat3& reciprocal, double q_max)
      : reciprocal(reciprocal),
        s0(beam.direction / beam.wavelength),
        q_max(q_max),
        inner(1 / beam.wavelength),
        outer(inner),
        inverse_c_c(1 / dot(reciprocal.column(2), reciprocal.column(2))),
        s0_c(dot(s0, reciprocal.column(2))) {}

  Mat3 reciprocal;
  Vec3 s0;
  double q_max, inner, outer, inverse_c_c, s0_c;
  int h_max = 0, k_max = 0;
};

EWALD_HOST_DEVICE inline bool centring_allows(char centring, int h, int k, int l) {
  switch (centring) {
    case 'A': return (k + l) % 2 == 0;
    case 'B': return (h + l) % 2 == 0;
    case 'C': return (h + k) % 2 == 0;
    case 'I': return (h + k + l) % 2 == 0;
    case 'F': return (h + k) % 2 == 0 && (h + l) % 2 == 0;
    case 'R': return (k + l - h) % 3 == 0;
    default: return true;
  }
}

/// False if the reflection is not predicted.
EWALD_HOST_DEVICE inline bool predict_one(const FrameState& frame, int crystal, const Shell& shell,
                                          In<PanelGeometry> panels, int h, int k, int l, Reflection& reflection) {
  const Lattice& lattice = frame.lattices[crystal];
  Passage passage;
  if (!centring_allows(lattice.centring, h, k, l) ||
      !to_sphere(frame.beam, shell.reciprocal * Vec3{1.0 * h, 1.0 * k, 1.0 * l}, passage)) {
    return false;
  }
  const double widths = passage.tau() / (lattice.sigma0 + lattice.eta * passage.length);
  constexpr double max_widths = 3;
  if (!(std::abs(widths) <= max_widths) || passage.length > shell.q_max) return false;
  Point pixel{};
  const int panel = find_panel(panels, passage.ray, pixel);
  if (panel < 0) return false;
  const double rlp = 1 / (polarization(frame.beam, passage.ray) * quantum_efficiency(panels[panel], passage.ray));
  reflection = {pixel.x,
                pixel.y,
                1 / passage.length,
                static_cast<float>(passage.dpsi),
                static_cast<float>(std::exp(-0.5 * widths * widths)),
                static_cast<float>(rlp),
                static_cast<std::int16_t>(h),
                static_cast<std::int16_t>(k),
                static_cast<std::int16_t>(l),
                static_cast<std::int16_t>(panel),
                crystal};
  return true;
}

/// Counting stops here, so that absurd widths cost little time.
inline constexpr int max_reflections = (1 << 22) - 1;

EWALD_HOST_DEVICE inline void set_reflection_count(FrameState& frame, int count, int capacity) {
  frame.needed.reflections = count;
  frame.reflections = count > capacity ? 0 : count;
}

}  // namespace ewald::bragg
