#pragma once

#include <span>
#include <utility>
#include <vector>

#include "codelets/bragg/integrate/sweep.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::bragg {

/// More would only take longer.
inline constexpr std::size_t max_rocking_curves = 4000;

/// How one reflection's intensity is shared among frames.
struct RockingCurve {
  double z, zeta, d;
  std::vector<std::pair<int, double>> shares;
};

/// Of the passages whose box sums add up to 10 sigma or more.
std::vector<RockingCurve> measured_curves(std::span<const SweepPassage> passages, std::span<const Partial> partials);

/// As in model::Profile.
struct RockingFit {
  double mosaicity, broadening;
  double mosaicity_alone;  // The best without broadening.
};

/// The likeliest, on grids of sixteen steps to the octave: a mosaicity of 0.005° to 2.56°, and a broadening that is 0
/// unless the curves clearly have one. If they were `measured`, a frame without a share says nothing; otherwise nothing
/// was seen there. Waits.
RockingFit fit_rocking_curves(Engine& engine, const SweepGeometry& sweep, std::span<const RockingCurve> curves,
                              bool measured);

}  // namespace ewald::bragg
