// What each parameter moves.
#pragma once

#include <cstdint>
#include <string_view>

#include "codelets/diffraction/scene.hpp"
#include "runtime/diffraction/parameters.hpp"

namespace ewald::diffraction {

/// The first bit of each group of inputs in ParameterTraits::inputs.
namespace input_bit {
inline constexpr int misset = 0;
inline constexpr int edges = 3;
inline constexpr int angles = 6;
inline constexpr int ncells = 9;
inline constexpr int ncells_def = 12;
inline constexpr int spread = 15;
inline constexpr int wavelength = 18;  // The offset, then the scale.
inline constexpr int gamma = 21;
inline constexpr int sigma = 24;
inline constexpr int divergence = 27;
}  // namespace input_bit

struct ParameterTraits {
  std::string_view name;
  bool has_curvature = false;
  std::uint32_t inputs = 0;  // Each of these moves at the rate 1.
  Motion motion = Motion::none;
  int axis = 0;

  double rate(int bit) const { return (inputs >> bit) & 1; }
  bool moves_any(int first_bit) const { return ((inputs >> first_bit) & 7) != 0; }
};

const ParameterTraits& traits_of(Parameter parameter);

}  // namespace ewald::diffraction
