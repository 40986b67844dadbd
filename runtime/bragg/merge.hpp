// From observations on stills to merged intensities.
#pragma once

#include <cstdint>
#include <vector>

#include "codelets/bragg/scaling.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::bragg {

inline constexpr std::size_t most_observations = (std::size_t{1} << 31) - 1;

struct Observations {
  /// A crystal's observations are consecutive, and so are the crystals of a frame.
  struct Crystal {
    std::int64_t frame;  // Its number, whose parity splits the data in halves.
    std::uint32_t count;
    bool shares_frame = false;  // With the crystal before it.
  };
  std::vector<Crystal> crystals;

  Array<Hkl> hkl;
  Array<float> intensity, sigma;  // An observation is left out unless both are finite and sigma is positive.
  /// Each of these may be empty. Flux normalisation needs the first, and post-refinement the last two.
  Array<float> background, rlp, partiality, dpsi;
};

struct ReferenceIntensity {
  model::Miller hkl;
  double intensity;
};

struct MergeSettings {
  model::UnitCell cell;
  model::SpaceGroup space_group;
  bool normalize_flux = true;
  bool scale = true;  // Without it, partialities are not applied either.
  bool post_refine = true;
  bool reject_outliers = true;
  bool anomalous = false;
  /// If the lattice can be indexed in several ways, one of these two is needed.
  std::vector<ReferenceIntensity> reference;
  bool is_consistently_indexed = false;
};

struct MergedReflection : MergedSums {
  model::Miller hkl;     // In the CCP4 asymmetric unit.
  bool is_friedel_mate;  // I(-), if mates are kept apart.
  double d;
};

struct MergeResult {
  std::vector<MergedReflection> reflections;  // In the order of h, k and l.
  std::vector<double> flux;                   // Of each frame, if it was normalised.
  std::vector<CrystalScale> scales;
  std::size_t reindexed_crystals = 0;
  std::size_t unmatched_crystals = 0;  // Left out, since they share too few reflections with the reference.
  std::size_t unusable = 0;            // Their observations, and those without a finite intensity and a positive sigma.
  std::size_t rejected = 0;
};

/// Flux normalisation, scaling, post-refinement, outlier rejection and merging. Waits. Throws InputError, also for an
/// indexing ambiguity that the settings do not resolve.
MergeResult merge(Engine& engine, const Observations& observations, const MergeSettings& settings);

}  // namespace ewald::bragg
