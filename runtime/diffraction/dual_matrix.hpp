// 3 x 3 matrices of jets, on the host.
#pragma once

#include "codelets/core/linear.hpp"
#include "codelets/diffraction/scalar.hpp"

namespace ewald::diffraction {

using DualMatrix = Matrix<Dual>;

DualMatrix constant(const Mat3& m);
DualMatrix diagonal(const Vector<Dual>& entries);
Mat3 values_of(const DualMatrix& m);
Mat3 slopes_of(const DualMatrix& m);

DualMatrix times(const DualMatrix& m, const Dual& factor);
DualMatrix product(const DualMatrix& a, const DualMatrix& b);
DualMatrix transpose(const DualMatrix& m);
DualMatrix inverse_transpose(const DualMatrix& m);
Dual determinant_of(const DualMatrix& m);
/// MᵀM
Symmetric<Dual> gram(const DualMatrix& m);

Dual power(const Dual& base, double exponent);
/// The matrix of x ↦ axis × x.
Mat3 crossing(Vec3 axis);
/// The right-handed rotation about a unit axis.
DualMatrix turn_about(Vec3 axis, const Dual& degrees);

/// Whether values and derivatives differ by no more than 1e-14 of the largest of their kind.
bool equal_to_rounding(const Symmetric<Dual>& a, const Symmetric<Dual>& b);

}  // namespace ewald::diffraction
