// One reflection of the Factors codelet, for a core or a CUDA thread. Its time goes into scattered loads.
#pragma once

#include <cmath>
#include <stdexcept>

#include "codelets/density/factors.hpp"

namespace ewald::density {

class FactorSum {
 public:
  FactorSum(const Factors::Params& params, In<std::array<int, 3>> indices, In<Operation> operations,
            Many<In<Complex<float>>> transform, InOut<std::complex<double>> plus, InOut<std::complex<double>> minus)
      : params_(params),
        indices_(reinterpret_cast<const int*>(indices.data)),
        operations_(operations),
        plus_(reinterpret_cast<double*>(plus.data)),
        minus_(reinterpret_cast<double*>(minus.data)) {
    if (transform.size() > Factors::max_pieces) throw std::length_error("a transform has too many pieces");
    for (std::size_t i = 0; i < transform.size(); ++i) pieces_[i] = transform[i].data;
    for (int i = 0; i < Operation::denominator; ++i) {
      turns_[i] = {std::cos(2 * pi * i / Operation::denominator), std::sin(2 * pi * i / Operation::denominator)};
    }
  }

  EWALD_HOST_DEVICE void add(std::size_t reflection) const {
    const int* const hkl = indices_ + 3 * reflection;
    const Vec3 s = Vec3{1.0 * hkl[0], 1.0 * hkl[1], 1.0 * hkl[2]} * params_.reciprocal_axes;
    if (dot(s, s) > params_.reach) return;
    Complex<double> sum{0, 0};
    for (const Operation& operation : operations_) {
      int image[3] = {0, 0, 0};
      int phase = 0;
      for (int i = 0; i < 3; ++i) {
        for (int j = 0; j < 3; ++j) image[j] += hkl[i] * operation.rotation[i][j];
        phase += hkl[i] * operation.translation[i];
      }
      const Complex<double> f = term_at(image);
      const Complex<double> turn = turns_[wrap(phase, Operation::denominator)];
      sum = {sum.re + f.re * turn.re - f.im * turn.im, sum.im + f.re * turn.im + f.im * turn.re};
    }
    const double scale = params_.scale * std::exp(params_.blur * dot(s, s) / 4);
    add_to(plus_ + 2 * reflection, scale * sum.re, scale * sum.im);
    if (minus_ != nullptr) add_to(minus_ + 2 * reflection, scale * sum.re, -scale * sum.im);
  }

 private:
  /// Σ ρ exp(+2πi h·x). The transform has the other sign, and only h ≥ 0.
  EWALD_HOST_DEVICE Complex<double> term_at(const int (&hkl)[3]) const {
    const Box& box = params_.box;
    for (int i = 0; i < 3; ++i) {
      if (hkl[i] > box.highest[i] || -hkl[i] > box.highest[i]) return {0, 0};
    }
    const int sign = hkl[0] < 0 ? -1 : 1;
    const int k = sign * hkl[1] + box.highest[1];
    const std::size_t line = std::size_t(k % params_.piece_rows) * box.kept(2) + sign * hkl[2] + box.highest[2];
    const Complex<float> term = pieces_[k / params_.piece_rows][line * box.kept(0) + sign * hkl[0]];
    return {term.re, -sign * double{term.im}};
  }

  EWALD_HOST_DEVICE void add_to(double* factor, double re, double im) const {
    factor[0] += params_.is_imaginary ? -im : re;
    factor[1] += params_.is_imaginary ? re : im;
  }

  Factors::Params params_;
  const int* indices_;
  In<Operation> operations_;
  double* plus_;
  double* minus_;
  const Complex<float>* pieces_[Factors::max_pieces]{};
  Complex<double> turns_[Operation::denominator]{};
};

}  // namespace ewald::density
