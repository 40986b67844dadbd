#include "runtime/diffraction/dual_matrix.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {

using namespace scalar;

namespace {

Mat3 part_of(const DualMatrix& m, double Dual::*part) {
  const auto row = [part](const Vector<Dual>& a) { return Vec3{a.x.*part, a.y.*part, a.z.*part}; };
  return from_rows(row(m.x), row(m.y), row(m.z));
}

DualMatrix sum(const DualMatrix& a, const DualMatrix& b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }

}  // namespace

DualMatrix constant(const Mat3& m) { return lift<Dual>(to_matrix(m)); }
DualMatrix diagonal(const Vector<Dual>& entries) {
  return {{entries.x, {}, {}}, {{}, entries.y, {}}, {{}, {}, entries.z}};
}
Mat3 values_of(const DualMatrix& m) { return part_of(m, &Dual::value); }
Mat3 slopes_of(const DualMatrix& m) { return part_of(m, &Dual::first); }

DualMatrix times(const DualMatrix& m, const Dual& factor) {
  return {scaled(m.x, factor), scaled(m.y, factor), scaled(m.z, factor)};
}

DualMatrix product(const DualMatrix& a, const DualMatrix& b) {
  return {apply_transposed(b, a.x), apply_transposed(b, a.y), apply_transposed(b, a.z)};
}

DualMatrix transpose(const DualMatrix& m) {
  return {{m.x.x, m.y.x, m.z.x}, {m.x.y, m.y.y, m.z.y}, {m.x.z, m.y.z, m.z.z}};
}

DualMatrix inverse_transpose(const DualMatrix& m) {
  return times({cross(m.y, m.z), cross(m.z, m.x), cross(m.x, m.y)}, inverse(determinant_of(m)));
}

Dual determinant_of(const DualMatrix& m) { return dot(m.x, cross(m.y, m.z)); }

Symmetric<Dual> gram(const DualMatrix& m) {
  const DualMatrix full = product(transpose(m), m);
  return {full.x.x, full.y.y, full.z.z, full.x.y, full.y.z, full.x.z};
}

Dual power(const Dual& base, double exponent) {
  const double value = std::pow(base.value, exponent);
  const double slope = exponent * value / base.value;
  return chain(base, value, slope, (exponent - 1) * slope / base.value);
}

Mat3 crossing(Vec3 axis) { return from_rows({0, -axis.z, axis.y}, {axis.z, 0, -axis.x}, {-axis.y, axis.x, 0}); }

DualMatrix turn_about(Vec3 axis, const Dual& degrees) {
  Dual sine{};
  Dual cosine{};
  sin_cos_pi(degrees * (1.0 / 180), sine, cosine);
  const Mat3 along = outer(axis, axis);
  return sum(constant(along), sum(times(constant(Mat3{} - along), cosine), times(constant(crossing(axis)), sine)));
}

bool equal_to_rounding(const Symmetric<Dual>& a, const Symmetric<Dual>& b) {
  using Form = Symmetric<Dual>;
  for (double Dual::*part : {&Dual::value, &Dual::first, &Dual::second}) {
    double largest = 0;
    double difference = 0;
    for (Dual Form::*entry : {&Form::xx, &Form::yy, &Form::zz, &Form::xy, &Form::yz, &Form::xz}) {
      largest = std::max(largest, std::abs(a.*entry.*part));
      difference = std::max(difference, std::abs(a.*entry.*part - b.*entry.*part));
    }
    if (difference > 1e-14 * largest) return false;
  }
  return true;
}

}  // namespace ewald::diffraction
