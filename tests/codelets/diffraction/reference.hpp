#pragma once

#include "tests/codelets/diffraction/recipe.hpp"

namespace ewald::diffraction {

/// Everything that the recipe asks for, from a plain loop over every step in extended precision, which shares no code
/// with the kernels. Derivatives are finite differences at fixed h, good to about 1e-10.
Datasets reference(const Recipe& recipe);

/// What the reference cannot vouch for in a dataset that is tiny beside the image: the rounding of its differences, and
/// the terms below exp(−70) that the kernels may leave out.
Floors reference_floors(const Datasets& expected);

}  // namespace ewald::diffraction
