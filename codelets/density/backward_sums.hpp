// One reflection of Spread and one site of MapGradient, for a core or a CUDA thread.
#pragma once

#include <stdexcept>

#include "codelets/density/backward.hpp"

namespace ewald::density {

/// It writes only at the reflection's own mates, so threads do not meet.
EWALD_HOST_DEVICE inline void spread(const Spread::Params& params, const std::array<int, 3>& hkl,
                                     In<Operation> operations, const ReflectionWeight& given, double* coefficients) {
  const Vec3 s = Vec3{1.0 * hkl[0], 1.0 * hkl[1], 1.0 * hkl[2]} * params.reciprocal_axes;
  if (dot(s, s) > params.reach) return;
  const double scale = params.scale * std::exp(params.blur * dot(s, s) / 4);
  const Complex<double> weight =
      joint_weight(given, {params.is_imaginary ? 0.0 : 1.0, params.is_imaginary ? 1.0 : 0.0});
  const Box& box = params.box;
  const auto middle = static_cast<std::ptrdiff_t>(box.plane_size() * box.stored[2] / 2);
  for (const Operation& operation : operations) {
    const Mate mate(hkl, operation);
    bool is_inside = true;
    for (int i = 0; i < 3; ++i) is_inside = is_inside && 2 * std::abs(mate.index[i]) < box.stored[i];
    if (!is_inside) continue;
    const std::ptrdiff_t offset =
        (std::ptrdiff_t{mate.index[2]} * box.stored[1] + mate.index[1]) * box.stored[0] + mate.index[0];
    const Complex<double> z = times(weight, phasor(scale / 2, mate.turns));
    coefficients[middle + offset] += z.re - z.im;
    coefficients[middle - offset] += z.re + z.im;
  }
}

/// Σ map · exp(-t·form·t) times 1, t and t tᵀ, where t counts steps from a Gaussian's centre.
struct Moments {
  double total = 0;
  Vec3 first;
  Mat3 second = from_rows({}, {}, {});
};

class MapMoments {
 public:
  MapMoments(const MapGradient::Params& params, In<Form> forms, Many<In<Complex<float>>> map)
      : params_(params), forms_(forms) {
    if (map.size() > MapGradient::max_pieces) throw std::length_error("a transform has too many pieces");
    for (std::size_t i = 0; i < map.size(); ++i) pieces_[i] = map[i].data;
  }

  /// moments_of(form, centre) is each back end's own loop over the map.
  template <class Sum>
  EWALD_HOST_DEVICE void add(const Site& site, SiteGradient& gradient, const Sum& moments_of) const {
    const Form& form = forms_[site.element];
    const std::int32_t(&period)[3] = params_.box.period;
    const Vec3 centre{site.fraction.x * period[0], site.fraction.y * period[1], site.fraction.z * period[2]};
    for (int i = 0; i < form.terms; ++i) {
      const double narrowest = site.narrowest + form.b[i];
      if (form.amplitude[i] == 0 || narrowest < params_.min_b || narrowest >= params_.end_b) continue;
      const Mat3 b = site.b + (form.b[i] + params_.blur) * Mat3{};
      const Mat3 precision = inverse(b);
      const Mat3 pull = params_.steps * precision;  // From steps to B⁻¹ r.
      const Mat3 exponent = 4 * pi * pi * (pull * transposed(params_.steps));
      const Moments sums = moments_of(exponent, centre);
      const double height = form.amplitude[i] * std::sqrt(64 * pi * pi * pi / determinant(b));
      const Vec3 by_step = (2 * site.occupancy * height) * (exponent * sums.first);
      gradient.fraction = gradient.fraction + Vec3{by_step.x * period[0], by_step.y * period[1], by_step.z * period[2]};
      gradient.occupancy += height * sums.total;
      gradient.b += site.occupancy * height *
                    (4 * pi * pi * dot(pull * transposed(pull), sums.second) - dot(precision, Mat3{}) / 2 * sums.total);
    }
  }

  EWALD_HOST_DEVICE const Box& box() const { return params_.box; }

  /// The transform has the first half of each row of the map, as Re − Im, and the rest as Re + Im at the opposite
  /// points. Its row (y, z) starts at plane(y) + offset(z).
  EWALD_HOST_DEVICE const Complex<float>* plane(int y) const {
    const int k = wrap(y + box().highest[1], box().period[1]);
    return pieces_[k / params_.piece_rows] + std::size_t(k % params_.piece_rows) * box().kept(2) * box().kept(0);
  }
  EWALD_HOST_DEVICE std::size_t offset(int z) const {
    return std::size_t(wrap(z + box().highest[2], box().period[2])) * box().kept(0);
  }

 private:
  MapGradient::Params params_;
  In<Form> forms_;
  const Complex<float>* pieces_[MapGradient::max_pieces]{};
};

}  // namespace ewald::density
