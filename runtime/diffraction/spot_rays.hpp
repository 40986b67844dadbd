// One reflection of a crystal with a continuous mosaic, from reciprocal space to a panel. On jets it gives derivatives.
//
// The peak, the mosaic and the width of a spectral line add up to one Gaussian in q. Where that meets the Ewald sphere,
// the sphere is taken as flat, so the scattered directions are a Gaussian too, as in the fit of
// docs/refine.md.
#pragma once

#include <span>

#include "codelets/diffraction/spots.hpp"
#include "runtime/diffraction/dual_matrix.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {

/// A source, or a Gaussian spectrum that several stand for. Wavelengths are as listed.
struct SpectralLine {
  const BandSource* source;
  double weight, wavelength, variance;
  int channel;
};

/// One line at one spindle angle.
struct SpotStep {
  const SpectralLine* line;
  Matrix<double> to_crystal;  // Undoes the spindle's rotation.
  double weight;
};

/// The directions in which a reflection scatters, in the laboratory.
template <class S>
struct RayBundle {
  S weight;    // Λ integrated over the solid angle.
  S strength;  // The same times W.
  Vector<S> direction;
  Matrix<S> covariance;
  double wavelength;
};

/// For S = double or Dual. The scene, the pass and the crystal must outlive it.
template <class S>
class SpotRays {
 public:
  SpotRays(const Scene& scene, const Pass& pass, const SpotCrystal<Dual>& crystal);

  /// Of the peak at q after a small turn, widened by the mosaic and by this relative variance of the wavelength.
  Matrix<S> covariance_at(const Vector<S>& q, const S& spectral_variance, const Vector<S>& turn = {}) const;
  /// Its weight is 0 if the step is dark.
  RayBundle<S> scatter(const Vector<std::int32_t>& index, const SpotStep& step) const;
  /// One bundle with the same sum, mean and covariance.
  static RayBundle<S> merge(std::span<const RayBundle<S>> bundles);

  /// A bundle where it meets one layer of a panel, in pixels. The height is its photons, and the rest its covariance.
  SpotShape<S> project(const RayBundle<S>& bundle, const PlacedPanel& panel, int layer) const;
  /// Turns that into the shape that so many subpixels sample, once this variance is added in each direction.
  static SpotShape<S> sample(const SpotShape<S>& projected, int subpixels, double added_variance);

 private:
  S square_of(const Vector<std::int32_t>& index, const BandSource& source, const S& q_squared) const;

  const Scene& scene_;
  const Pass& pass_;
  SpotCrystal<S> crystal_;
};

}  // namespace ewald::diffraction
