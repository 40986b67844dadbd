// Amplitudes from intensities that may be weak or negative (French and Wilson, Acta Cryst. A34, 517, 1978).
#pragma once

#include <span>
#include <vector>

#include "runtime/bragg/scale/merge.hpp"

namespace ewald::bragg {

/// The mean intensity at each resolution, between those of up to 60 shells of equal volume. It is always positive.
class MeanIntensity {
 public:
  MeanIntensity(std::span<const MergedReflection> reflections, const model::SpaceGroup& group);
  double at(double d) const;

 private:
  std::vector<double> centres_, means_;  // Of the shells, in rising d.
};

struct Amplitude {
  double value, sigma;
};

/// The mean and the standard deviation of the posterior, with Wilson's distribution of this mean as the prior.
Amplitude french_wilson(double intensity, double sigma, double mean_intensity, bool is_centric);

}  // namespace ewald::bragg
