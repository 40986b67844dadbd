// Which specialisations of the band path a shot needs, and in which order. Cores and GPUs share this choice.
#pragma once

#include "codelets/diffraction/scene.hpp"

namespace ewald::diffraction {

template <Profile Kind, Output Wanted, bool WithAtoms>
struct BandPass {};

/// Calls run(BandPass, targets) for a Gaussian. With heavy atoms a band is one source, so it crosses no reflection.
template <Output Wanted, bool WithAtoms, class F>
void run_gaussian(const Settings& settings, const Targets& targets, const F& run) {
  if constexpr (!WithAtoms) {
    if (settings.bragg_profile == Profile::broad_gaussian) {
      return run(BandPass<Profile::broad_gaussian, Wanted, false>{}, targets);
    }
  }
  run(BandPass<Profile::gaussian, Wanted, WithAtoms>{}, targets);
}

/// The same for each term of the model: the Bragg peaks, then the haloes.
template <Output Wanted, bool WithAtoms, class F>
void each_term(const Settings& settings, const Targets& targets, const F& run) {
  if (settings.has_bragg && settings.bragg_profile == Profile::fringes) {
    run(BandPass<Profile::fringes, Wanted, WithAtoms>{}, targets);
  } else if (settings.has_bragg) {
    run_gaussian<Wanted, WithAtoms>(settings, targets, run);
  }
  if (settings.halo_peaks > 0) run(BandPass<Profile::halo, Wanted, WithAtoms>{}, targets);
}

/// The same for each output. All but the curvatures give the image too, and only the first feeds the scale slots.
template <bool WithAtoms, class F>
void each_output(const Settings& settings, Targets targets, const F& run) {
  if (settings.combinations > 0) {
    each_term<Output::gradient, WithAtoms>(settings, targets, run);
    targets.slots = nullptr;
  }
  if (targets.means != nullptr) {
    each_term<Output::means, WithAtoms>(settings, targets, run);
  } else if constexpr (!WithAtoms) {  // Heavy atoms come here only for their derivatives.
    if (settings.combinations == 0) each_term<Output::image, false>(settings, targets, run);
  }
  targets.slots = nullptr;
  if (settings.has_band_curvatures) run_gaussian<Output::curvatures, WithAtoms>(settings, targets, run);
}

template <class F>
void each_band_pass(const Settings& settings, const Targets& targets, const F& run) {
  if (settings.atoms > 0) {
    each_output<true>(settings, targets, run);
  } else {
    each_output<false>(settings, targets, run);
  }
}

}  // namespace ewald::diffraction
