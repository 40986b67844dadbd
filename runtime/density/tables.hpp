// What the density system takes from gemmi.
#pragma once

#include <array>
#include <complex>
#include <vector>

#include "codelets/density/box.hpp"
#include "runtime/density/form_factor.hpp"
#include "runtime/model/symmetry.hpp"

namespace ewald::density {

inline constexpr int heaviest_element = 98;

/// International Tables (1992), with the constant as a fifth term.
FormFactor tabulated_form_factor(int atomic_number);
/// f' + i f'' after Cromer and Liberman. It is zero below lithium and above uranium.
std::complex<double> dispersion(int atomic_number, double energy_ev);
double van_der_waals_radius(int atomic_number);

/// Of a symmetric matrix, rising.
std::array<double, 3> eigenvalues(const Mat3& matrix);

struct Symmetry {
  std::vector<Operation> primitive;  // Without those that centring adds.
  std::vector<Operation> all;
};
Symmetry symmetry_of(const model::SpaceGroup& group);

}  // namespace ewald::density
