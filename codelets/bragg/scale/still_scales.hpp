// The scale model of stills, with post-refinement. K is G exp(-B q² / 2 + A . q) times the rocking curve, a density
// in the distance from the Ewald sphere: a curve that is twice as wide is half as high. Its variance has a part from
// the domains' size, one from the mosaicity that grows with q², and one from the bandwidth that grows with q⁴, as in
// Brehm, White and Chapman, Acta Cryst. A79, 145 (2023).
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/bragg/scale/wilson_curve.hpp"

namespace ewald::bragg {

/// One crystal's observations and parameters.
struct StillCrystal {
  enum Parameter {
    log_scale,
    b_factor,
    // The logarithms of the three parts of the curve's variance, in Å⁻², at q = 1/Å.
    domain,
    mosaicity,
    bandwidth,
    tails,   // The mosaic blocks are in two equal groups, whose spreads differ more as this grows.
    turn_x,  // Radians about the two axes across the beam.
    turn_y,
    // An error in the cell or the wavelength moves reflections off the sphere by q² times 1, cos 2χ and sin 2χ of the
    // azimuth χ. These are the three relative errors.
    stretch,
    stretch_cos,
    stretch_sin,
    // Absorption differs from one side of the beam to the other. These are the slopes of ln K with q across it, in Å.
    absorption_x,
    absorption_y,
    // A beam diverges more one way than the other. The mosaic variance is 1 + u + u² / 2 times its mean, where u has
    // these factors of cos 2χ and sin 2χ.
    anisotropy_cos,
    anisotropy_sin,
    parameters
  };
  static constexpr int usual_parameters = absorption_x;  // Many data sets need no more.
  static constexpr int triangle = parameters * (parameters + 1) / 2;

  RowRange rows;
  bool has_signal = true;
  bool has_rocking_curve = false;  // Without one, the stored partialities stand, and only G and B count.
  /// Partialities without dpsi still tell distances from the sphere, in widths. `domain` is then the logarithm of the
  /// curve's variance over the stored one.
  bool has_relative_width = false;
  float signal_sigmas = 0;  // Of all its intensities together; infinite if they are too few to tell.
  float half_wavelength = 0;
  float to_beam_frame[3][3] = {};  // Takes indices to q, with z along the beam if there is a rocking curve.
  float first_log_scale = 0;       // From the Wilson curve.
  float values[parameters] = {};
  /// The lower triangle M, by rows, for which the parameters' covariance is MᵀM.
  float covariance_root[triangle] = {};
};

/// Normal distributions of the crystals' parameters. That of ln G is about each crystal's first value.
struct StillPriors {
  float means[StillCrystal::parameters];
  float sigmas[StillCrystal::parameters];
};

/// Measures each crystal's signal, and gives it its first scale. Given dpsi and partialities, it recovers from
/// them each crystal's beam direction and first rocking width, so that post-refinement needs no other model.
struct StartScales {
  static constexpr char name[] = "bragg.start_scales";
  struct Params {
    Mat3 reciprocal;
    std::size_t observations;
    WilsonCurve wilson;
  };
  static Cost cost(const Params& params) { return Cost{2e-8, 2e-11} * (1.0 * params.observations); }
  static void cpu(const Params& params, EWALD_OBSERVATION_VIEWS, InOut<StillCrystal> crystals);
  static void cuda(Stream stream, const Params& params, EWALD_OBSERVATION_VIEWS, InOut<StillCrystal> crystals);
};

/// Writes the terms of some consecutive ranks.
struct ApplyScales {
  static constexpr char name[] = "bragg.apply_scales";
  struct Params : TermParams {
    bool scales;  // Otherwise K is 1.
  };
  static Cost cost(const Params& params) { return Cost{2e-8, 2e-10} * (1.0 * params.observations); }
  static void cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<StillCrystal> crystals, In<std::uint32_t> ranks,
                  Out<Term> terms);
  static void cuda(Stream stream, const Params& params, EWALD_OBSERVATION_VIEWS, In<StillCrystal> crystals,
                   In<std::uint32_t> ranks, Out<Term> terms);
};

/// Fits each of some crystals to the other observations of its reflections. `terms` are merged, and in the order of
/// their ranks; later ranks have none.
struct RefineScales {
  static constexpr char name[] = "bragg.refine_scales";
  static constexpr std::size_t max_parts = 64;
  struct Params : TermParams {
    Weighting weighting;
    StillPriors priors;
    int iterations;
    float step;            // The share of the change to take: with few crystals, each moves the others' mean.
    bool fits_all = true;  // Otherwise only the usual parameters, and the rest follow their priors.
  };
  static Cost cost(const Params& params) { return Cost{4e-8, 2e-10} * (1.0 * params.observations); }
  static void cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<std::uint32_t> ranks, Many<In<Term>> terms,
                  InOut<StillCrystal> crystals);
  static void cuda(Stream stream, const Params& params, EWALD_OBSERVATION_VIEWS, In<std::uint32_t> ranks,
                   Many<In<Term>> terms, InOut<StillCrystal> crystals);
};

}  // namespace ewald::bragg
