// What merged intensities tell of their crystal, and how far they reach.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/bragg/scale/merge.hpp"

namespace ewald::bragg {

/// A figure that the data do not determine is NaN.
struct IntensityStatistics {
  double cc_anom;   // Of I(+) - I(-) between random halves. It needs mates that were kept apart.
  double isa;       // The I/sigma that the error model leaves the strongest observations.
  double wilson_b;  // Å².
  double mean_l;
};

IntensityStatistics intensity_statistics(const MergeResult& result, const model::SpaceGroup& group);

/// The mean of |I1 - I2| / (I1 + I2) over strong acentric neighbours (Padilla and Yeates, Acta Cryst. D59, 1124, 2003):
/// 1/2 for a single crystal, 3/8 for a perfect twin, and 2/π with a centre of symmetry.
double mean_l(std::span<const MergedReflection> reflections, const model::SpaceGroup& group);

/// Rmeas (Diederichs and Karplus, Nat. Struct. Biol. 4, 269, 1997) of each run of so many frames or crystals, from an
/// even sample of the listed observations. NaN for a run without signal.
std::vector<double> r_meas_by_frame(const MergeResult& result, const model::SpaceGroup& group, std::size_t run);

/// The resolution in Å at which CC½ falls to 0.3 (Karplus and Diederichs, Science 336, 1030, 2012). Nothing if it stays
/// above that to the edge of the data, or is nowhere above it.
std::optional<double> cc_half_limit(std::span<const MergedReflection> reflections);

}  // namespace ewald::bragg
