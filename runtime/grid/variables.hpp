// The two choices of variables for polynomials in a general cell; see Lattice.
#pragma once

#include <array>
#include <vector>

namespace ewald::grid {

/// Row d is the Cartesian vector by which a point moves when variable d grows by 1.
using Axes = std::array<std::array<double, 3>, 3>;

struct UprightAxes {
  Axes axes;
  double shear;
};

UprightAxes upright_axes(const Axes& steps);

/// The highest degree at which cancellation in lattice coordinates costs no more than two digits.
int plain_degree(const Axes& steps);

/// Appends the matrices that rewrite Cartesian monomials up to this degree in the variables along `axes`.
void add_transform(const Axes& axes, int degree, std::vector<double>& transforms);

}  // namespace ewald::grid
