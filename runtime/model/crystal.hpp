#pragma once

#include <optional>

#include "codelets/core/linear.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::model {

/// DIALS's model of a still's rocking width.
struct Mosaic {
  double domain_size = 0;     // Å
  double half_mosaicity = 0;  // Degrees.
  bool operator==(const Mosaic&) const = default;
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
