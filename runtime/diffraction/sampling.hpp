// How finely a shot's pixels and oscillation are sampled.
#pragma once

#include <vector>

#include "codelets/core/linear.hpp"

namespace ewald::diffraction {

struct Beam;
struct Detector;
struct Mosaic;
struct Shot;

/// The oscillation is cut into equal sectors, and each is sampled at the same offsets from its middle, with equal
/// weights. The kernels test a sector once for each pixel, and pass over it if it is dark.
struct Sampling {
  int oversample = 1;
  int sectors = 1;
  std::vector<double> offsets_deg{0};
  bool is_by_spot = false;  // With a continuous mosaic, each spot gets its own of whatever the shot does not state.

  int steps() const { return sectors * static_cast<int>(offsets_deg.size()); }
};

/// What the shot states. For an `oversample` or `steps` of 0, what makes each spot's sum right to 1 %. Throws as
/// validate does.
Sampling sampling_of(const Shot& shot);

/// An even number of blocks that makes smooth spots of this mosaic spread. The shot needs no tables.
int mosaic_blocks_for(const Shot& shot, double spread_deg);

/// A Gaussian distribution of rotations with this spread, which is continuous if the shot's spots are small enough to
/// be taken as flat. The shot needs no tables.
Mosaic gaussian_mosaic(const Shot& shot, Vec3 spread_deg);

/// In Å, at the furthest corner of the detector and the shortest wavelength. Throws InputError.
double finest_resolution(const Beam& beam, const Detector& detector);

}  // namespace ewald::diffraction
