#include "runtime/density/tables.hpp"

#include <gemmi/fprime.hpp>
#include <gemmi/it92.hpp>
#include <gemmi/math.hpp>
#include <gemmi/symmetry.hpp>

#include <algorithm>

namespace ewald::density {
namespace {

Operation to_operation(const gemmi::Op& op) {
  static_assert(gemmi::Op::DEN == Operation::denominator);
  Operation operation{};
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) operation.rotation[i][j] = op.rot[i][j] / gemmi::Op::DEN;
    operation.translation[i] = wrap(op.tran[i], gemmi::Op::DEN);
  }
  return operation;
}

}  // namespace

FormFactor tabulated_form_factor(int atomic_number) {
  const auto& coefficients = gemmi::IT92<double>::get(static_cast<gemmi::El>(atomic_number));
  FormFactor terms(5, {coefficients.c(), 0});
  for (int i = 0; i < 4; ++i) terms[i] = {coefficients.a(i), coefficients.b(i)};
  return terms;
}

std::complex<double> dispersion(int atomic_number, double energy_ev) {
  double imaginary = 0;
  const double real = gemmi::cromer_liberman(atomic_number, energy_ev, &imaginary);
  return {real, imaginary};
}

double van_der_waals_radius(int atomic_number) { return gemmi::vdw_radius(static_cast<gemmi::El>(atomic_number)); }

std::array<double, 3> eigenvalues(const Mat3& matrix) {
  const auto& [x, y, z] = matrix.row;
  std::array<double, 3> values = gemmi::SMat33<double>{x.x, y.y, z.z, x.y, x.z, y.z}.calculate_eigenvalues();
  std::ranges::sort(values);
  return values;
}

Symmetry symmetry_of(const model::SpaceGroup& group) {
  const gemmi::GroupOps operations = gemmi::symops_from_hall(group.hall().c_str());
  Symmetry symmetry;
  for (const gemmi::Op& op : operations.sym_ops) symmetry.primitive.push_back(to_operation(op));
  for (const gemmi::Op op : operations) symmetry.all.push_back(to_operation(op));
  return symmetry;
}

}  // namespace ewald::density
