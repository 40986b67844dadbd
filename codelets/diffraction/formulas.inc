// The whole model, in terms of a back end's `Real` and `Mask`. No lane's result depends on the other lanes.

// clang-format off
#include "codelets/diffraction/algebra.inc"
#include "codelets/diffraction/rays.inc"
#include "codelets/diffraction/reflections.inc"
#include "codelets/diffraction/heavy_atoms.inc"
#include "codelets/diffraction/screening.inc"
#include "codelets/diffraction/profiles.inc"
#include "codelets/diffraction/tallies.inc"
#include "codelets/diffraction/band_path.inc"
#include "codelets/diffraction/haloes.inc"
#include "codelets/diffraction/general_path.inc"
// clang-format on
