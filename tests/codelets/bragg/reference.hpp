// Plain scalar versions of the Bragg stages, in double. They share no code with the codelets.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/bragg/frame.hpp"

namespace ewald::bragg::reference {

using Image = std::vector<std::int32_t>;

struct Setup {
  model::Beam beam;
  model::Detector detector;
};

/// Every index of a box is tried. The crystal has its mosaic model.
std::vector<Reflection> predict(const Setup& setup, const model::Crystal& crystal, double d_min);

std::vector<Spot> find_spots(const Setup& setup, const Image& image);
Radii radii_for(const std::vector<Spot>& spots);

struct Method {
  Radii radii;
  Mode mode = Mode::gaussian;
  bool overlap = false, radial = false;
};
std::vector<Measurement> integrate(const Setup& setup, const Image& image, const std::vector<Reflection>& reflections,
                                   const Method& method);

/// Divides `rlp`, and returns each frame's flux.
template <class Real>
std::vector<double> normalize_flux(const std::vector<std::uint32_t>& starts, const std::vector<Real>& backgrounds,
                                   std::vector<Real>& rlp);

}  // namespace ewald::bragg::reference
