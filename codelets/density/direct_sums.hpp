// One reflection or one site of the direct sums, for a core or a CUDA thread.
#pragma once

#include "codelets/density/direct.hpp"

namespace ewald::density {

struct DirectSums {
  EWALD_HOST_DEVICE void add_factor(std::size_t reflection, double* plus, double* minus) const {
    const double s_squared = s_squared_of(reflection);
    for (const Site& site : sites) {
      Complex<double> sum{0, 0};
      for (const Operation& operation : operations) {
        const Complex<double> z = term_of(site, Mate(indices[reflection], operation));
        sum = {sum.re + site.occupancy * z.re, sum.im + site.occupancy * z.im};
      }
      const Complex<double> f = form_of(site, s_squared);
      add_to(plus + 2 * reflection, times(f, sum));
      if (minus != nullptr) add_to(minus + 2 * reflection, times(f, {sum.re, -sum.im}));
    }
  }

  EWALD_HOST_DEVICE void add_gradient(const Site& site, const ReflectionWeight* weights, SiteGradient& gradient) const {
    for (std::size_t reflection = 0; reflection < indices.size; ++reflection) {
      const double s_squared = s_squared_of(reflection);
      const Complex<double> weight = joint_weight(weights[reflection], form_of(site, s_squared));
      for (const Operation& operation : operations) {
        const Mate mate(indices[reflection], operation);
        const Complex<double> z = times(weight, term_of(site, mate));
        gradient.fraction = gradient.fraction - (2 * pi * site.occupancy * z.im) * mate.vector();
        gradient.occupancy += z.re;
        gradient.b -= s_squared / 4 * site.occupancy * z.re;
      }
    }
  }

  EWALD_HOST_DEVICE double s_squared_of(std::size_t reflection) const {
    const std::array<int, 3>& hkl = indices[reflection];
    const Vec3 s = Vec3{1.0 * hkl[0], 1.0 * hkl[1], 1.0 * hkl[2]} * params.reciprocal_axes;
    return dot(s, s);
  }

  EWALD_HOST_DEVICE Complex<double> form_of(const Site& site, double s_squared) const {
    const Form& form = forms[site.element];
    double real = 0;
    for (int i = 0; i < form.terms; ++i) real += form.amplitude[i] * std::exp(-form.b[i] * s_squared / 4);
    return {real, form.imaginary};
  }

  EWALD_HOST_DEVICE Complex<double> term_of(const Site& site, const Mate& mate) const {
    const Vec3 s = mate.vector() * params.reciprocal_axes;
    return phasor(params.weight * std::exp(-dot(s, site.b * s) / 4), dot(mate.vector(), site.fraction) + mate.turns);
  }

  EWALD_HOST_DEVICE static void add_to(double* factor, Complex<double> z) {
    factor[0] += z.re;
    factor[1] += z.im;
  }

  DirectParams params;
  In<Site> sites;
  In<Form> forms;
  In<std::array<int, 3>> indices;
  In<Operation> operations;
};

inline double* parts_of(InOut<std::complex<double>> factors) { return reinterpret_cast<double*>(factors.data); }

}  // namespace ewald::density
