#pragma once

#include "tests/codelets/diffraction/recipe.hpp"

namespace ewald::diffraction {

/// Everything that the recipe asks for, from a plain loop over every step in extended precision, which shares no code
/// with the kernels. Derivatives are finite differences at fixed h, good to about 1e-10.
Datasets reference(const Recipe& recipe);

}  // namespace ewald::diffraction
