// Structure factors and their backward pass by direct summation, for problems so small that grids do not pay.
#pragma once

#include <complex>

#include "codelets/core/cost.hpp"
#include "codelets/density/sites.hpp"

namespace ewald::density {

struct DirectParams {
  Mat3 reciprocal_axes;  // As rows, in 1/Å.
  double weight;         // For the sum over the operations.
  double terms;          // The task's sites times reflections times operations.

  Cost cost() const { return Cost::in_doubles(5e-8, 1e-10) * terms; }
};

/// Adds the sites' structure factors. `minus` is for the opposite indices, and may be left out.
struct DirectFactors {
  static constexpr char name[] = "density.direct_factors";
  using Params = DirectParams;
  static Cost cost(const Params& params) { return params.cost(); }
  static void cpu(const Params& params, In<Site> sites, In<Form> forms, In<std::array<int, 3>> indices,
                  In<Operation> operations, InOut<std::complex<double>> plus, InOut<std::complex<double>> minus);
  static void cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms, In<std::array<int, 3>> indices,
                   In<Operation> operations, InOut<std::complex<double>> plus, InOut<std::complex<double>> minus);
};

/// Adds each site's gradient.
struct DirectGradient {
  static constexpr char name[] = "density.direct_gradient";
  using Params = DirectParams;
  static Cost cost(const Params& params) { return params.cost(); }
  static void cpu(const Params& params, In<Site> sites, In<Form> forms, In<std::array<int, 3>> indices,
                  In<Operation> operations, In<ReflectionWeight> weights, InOut<SiteGradient> gradients);
  static void cuda(Stream stream, const Params& params, In<Site> sites, In<Form> forms, In<std::array<int, 3>> indices,
                   In<Operation> operations, In<ReflectionWeight> weights, InOut<SiteGradient> gradients);
};

}  // namespace ewald::density
