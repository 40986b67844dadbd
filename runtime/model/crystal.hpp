#pragma once

#include <numbers>
#include <optional>

#include "codelets/core/linear.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::model {

/// A still's rocking curves, as the two parts of their standard deviation.
struct Mosaic {
  Mosaic() = default;
  /// From DIALS's ML_domain_size_ang and ML_half_mosaicity_deg. They describe the envelope of the spots,
  /// |Δψ| ≤ d / size + half mosaicity: Sauter et al., Acta Cryst. D70, 3299 (2014).
  Mosaic(double domain_size, double half_mosaicity_deg)
      : sigma0(1 / (envelope * domain_size)), eta(half_mosaicity_deg * degree / envelope) {}
  static Mosaic of_sigmas(double sigma0, double eta) {
    Mosaic mosaic;
    mosaic.sigma0 = sigma0;
    mosaic.eta = eta;
    return mosaic;
  }
  /// From the diffraction model's mosaic spread: the r.m.s. angle of a block, about an axis in any direction.
  static Mosaic of_spread(double domain_size, double spread_deg) {
    return of_sigmas(Mosaic(domain_size, 0).sigma0, spread_deg * degree / std::numbers::sqrt3);
  }

  double spread_deg() const { return std::numbers::sqrt3 * eta / degree; }
  double domain_size() const { return 1 / (envelope * sigma0); }
  double half_mosaicity_deg() const { return envelope * eta / degree; }
  bool operator==(const Mosaic&) const = default;

  static constexpr double envelope = 3;  // In standard deviations.
  double sigma0 = 0;                     // From the size of the domains, in 1/Å.
  double eta = 0;                        // From their turns about any one axis, in radians.
};

struct Crystal {
  Mat3 axes;  // Its rows are the real axes a, b and c in the laboratory frame, in Å.
  SpaceGroup space_group;
  std::optional<Mosaic> mosaic;

  /// The matrix A, with q = A * hkl in 1/Å.
  Mat3 reciprocal() const { return inverse(axes); }
  UnitCell cell() const { return UnitCell::of_axes(axes); }
};

}  // namespace ewald::model
