#pragma once

#include <vector>

namespace ewald::density {

/// amplitude · exp(-b / 4d²)
struct FormTerm {
  double amplitude, b;
};
using FormFactor = std::vector<FormTerm>;

/// As few terms as stay within 1.5e-5 of the form factor, relative to its value, up to the resolution.
FormFactor shortened(const FormFactor& terms, double d_min);

}  // namespace ewald::density
