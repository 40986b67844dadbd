#include "runtime/diffraction/spot_rays.hpp"

#include <cmath>

namespace ewald::diffraction {
namespace {

using namespace scalar;

template <class S>
Matrix<S> plus_outer(const Matrix<S>& m, const Vector<S>& a, const Vector<S>& b) {
  return {m.x + scaled(b, a.x), m.y + scaled(b, a.y), m.z + scaled(b, a.z)};
}

template <class S>
Matrix<S> plus_scaled(const Matrix<S>& a, const Matrix<S>& b, const S& factor) {
  return {a.x + scaled(b.x, factor), a.y + scaled(b.y, factor), a.z + scaled(b.z, factor)};
}

/// The covariance of map(x), for a linear map and an x of this covariance.
template <class S>
Matrix<S> mapped(const Matrix<S>& covariance, const auto& map) {
  const Matrix<S> m{map(covariance.x), map(covariance.y), map(covariance.z)};
  return {map(Vector<S>{m.x.x, m.y.x, m.z.x}), map(Vector<S>{m.x.y, m.y.y, m.z.y}),
          map(Vector<S>{m.x.z, m.y.z, m.z.z})};
}

template <class S>
S trace(const Matrix<S>& m) {
  return m.x.x + m.y.y + m.z.z;
}

template <class S>
Vector<S> normalised(const Vector<S>& a) {
  return scaled(a, inverse_sqrt(dot(a, a)));
}

}  // namespace

template <class S>
SpotRays<S>::SpotRays(const Scene& scene, const Pass& pass, const SpotCrystal<Dual>& crystal)
    : scene_(scene),
      pass_(pass),
      crystal_{lift<S>(crystal.reciprocal), lift<S>(crystal.peak_covariance), lift<S>(crystal.mosaic_covariance),
               lift<S>(crystal.peak_volume)} {}

template <class S>
Matrix<S> SpotRays<S>::covariance_at(const Vector<S>& q, const S& spectral_variance, const Vector<S>& turn) const {
  const Matrix<S> mosaic = mapped(crystal_.mosaic_covariance, [&](const Vector<S>& a) { return cross(a, q); });
  const Matrix<S> peak = mapped(crystal_.peak_covariance, [&](const Vector<S>& a) { return a + cross(turn, a); });
  return plus_outer<S>({peak.x + mosaic.x, peak.y + mosaic.y, peak.z + mosaic.z}, scaled(q, spectral_variance), q);
}

template <class S>
S SpotRays<S>::square_of(const Vector<std::int32_t>& index, const BandSource& source, const S& q_squared) const {
  const std::size_t row = row_at(scene_, index);
  S square = lift<S>(scene_.square[row]);
  if (scene_.atoms > 0) {
    const Phasor<double> listed{scene_.complex_part[2 * row], scene_.complex_part[2 * row + 1]};
    square = square_with_atoms(listed, sum_of_atoms(scene_, scaled(index, 1.0), q_squared), source,
                               pass_.motion == Motion::anomalous ? 1 + pass_.axis : 0);
  }
  if constexpr (is_jet<S>) {
    if (pass_.motion == Motion::amplitude || pass_.motion == Motion::intensity)
      return as_parameter(pass_.motion, square.value, true);
  }
  return square;
}

template <class S>
RayBundle<S> SpotRays<S>::scatter(const Vector<std::int32_t>& index, const SpotStep& step) const {
  const SpectralLine& line = *step.line;
  const S wavelength = lift<S>(pass_.wavelength_offset) + lift<S>(pass_.wavelength_scale) * line.wavelength;
  const S wavenumber = inverse(wavelength), stretch = lift<S>(pass_.wavelength_scale) * wavenumber;
  const S spectral_variance = stretch * stretch * line.variance;
  const Vector<S> incident = scaled(apply(step.to_crystal, line.source->direction), wavenumber);
  const Vector<S> centre = apply(crystal_.reciprocal, scaled(index, 1.0)), scattered = incident + centre;

  // The first plane touches the sphere below the reflection, and the second where the first puts the spot. A turn's
  // chord is at right angles to its middle, so the mosaic is taken halfway between the two. Seen from there, the peak
  // has half the mean turn of the blocks that scatter.
  Vector<S> direction = normalised(scattered), q = centre, spread{}, lever{}, turn{};
  Matrix<S> covariance{};
  S excitation{}, precision{};
  for (int plane = 0; plane < 2; ++plane) {
    covariance = covariance_at(scaled(q + centre, 0.5), spectral_variance, turn);
    spread = apply(covariance, direction);
    precision = inverse(dot(spread, direction));
    excitation = dot(scattered, direction) - wavenumber;
    lever = apply(crystal_.mosaic_covariance, cross(q, direction));
    turn = scaled(lever, -0.5 * excitation * precision);
    direction = normalised(scattered - scaled(spread, excitation * precision));
    q = scaled(direction, wavenumber) - incident;
  }
  const Matrix<S> on_sphere = plus_outer(covariance, scaled(spread, -precision), spread);

  // Within the spot, the sphere and the blocks' paths both curve away from the plane. These are their mean offsets.
  const Matrix<S> turns = plus_outer(crystal_.mosaic_covariance, scaled(lever, -precision), lever);
  excitation = excitation + 0.5 * (trace(on_sphere) * wavelength + dot(apply(turns, q), direction) -
                                   trace(turns) * dot(q, direction));
  const S squared_deviate = excitation * excitation * precision, q_squared = dot(q, q);
  if (!(value_of(squared_deviate) < max_squared_spot_deviate) || value_of(q_squared) * scene_.d_min * scene_.d_min > 1)
    return {};

  const S weight = crystal_.peak_volume * wavelength * wavelength * exp(-0.5 * squared_deviate) *
                   inverse_sqrt(2 * pi * inverse(precision)) * (line.weight * step.weight);
  const auto to_laboratory = [&](const Vector<S>& a) { return apply_transposed(step.to_crystal, a); };
  const double reddening = -value_of(spectral_variance * dot(direction, q) * excitation * precision);
  return {weight, weight * square_of(index, *line.source, q_squared), to_laboratory(direction),
          mapped(on_sphere, [&](const Vector<S>& a) { return scaled(to_laboratory(a), wavelength); }),
          value_of(wavelength) * (1 + reddening)};
}

template <class S>
RayBundle<S> SpotRays<S>::merge(std::span<const RayBundle<S>> bundles) {
  if (bundles.size() == 1) return bundles[0];
  RayBundle<S> all{};
  for (const RayBundle<S>& one : bundles) {
    all.weight = all.weight + one.weight;
    all.strength = all.strength + one.strength;
    all.direction = all.direction + scaled(one.direction, one.weight);
  }
  const S per_weight = inverse(all.weight);
  all.direction = scaled(all.direction, per_weight);
  for (const RayBundle<S>& one : bundles) {
    const Vector<S> offset = one.direction - all.direction;
    all.covariance = plus_scaled(all.covariance, plus_outer(one.covariance, offset, offset), one.weight * per_weight);
    all.wavelength += one.wavelength * value_of(one.weight * per_weight);
  }
  all.direction = normalised(all.direction);
  return all;
}

template <class S>
SpotShape<S> SpotRays<S>::project(const RayBundle<S>& bundle, const PlacedPanel& panel, int layer) const {
  const Frame<S> frame = frame_of<S>(panel, is_jet<S> ? pass_.motion : Motion::none, pass_.axis);
  const double pixel = scene_.pixel_size;
  const S cosine = dot(bundle.direction, frame.normal), secant = inverse(cosine);
  const S distance = (dot(frame.origin, frame.normal) + layer * scene_.layer_depth) * secant;
  const Ray<S> ray{bundle.direction, inverse(distance)};
  const S pixels_in_solid_angle = distance * distance * secant * (1 / (pixel * pixel));
  const S photons = scene_.normalisation * bundle.strength * polarization(scene_, ray.direction) *
                    absorbed(scene_, frame, ray, layer) * solid_angle(scene_, frame, ray, ray) * pixels_in_solid_angle;

  const Vector<S> place = scaled(scaled(bundle.direction, distance) - frame.origin, 1 / pixel);
  const auto gradient_of = [&](const Vector<S>& axis) {
    return scaled(axis - scaled(frame.normal, dot(bundle.direction, axis) * secant), distance * (1 / pixel));
  };
  const Vector<S> of_x = gradient_of(frame.fast), of_y = gradient_of(frame.slow);
  const Vector<S> with_x = apply(bundle.covariance, of_x);
  return {photons,           dot(place, frame.fast), dot(place, frame.slow),
          dot(with_x, of_x), dot(with_x, of_y),      dot(apply(bundle.covariance, of_y), of_y)};
}

template <class S>
SpotShape<S> SpotRays<S>::sample(const SpotShape<S>& projected, int subpixels, double added_variance) {
  const S xx = projected.xx + added_variance, yy = projected.yy + added_variance;
  const S root = inverse_sqrt(xx * yy - projected.xy * projected.xy), per_determinant = root * root;
  return {projected.height * root * (1 / (2 * pi * subpixels * subpixels)),
          projected.x,
          projected.y,
          yy * per_determinant,
          -projected.xy * per_determinant,
          xx * per_determinant};
}

template class SpotRays<double>;
template class SpotRays<Dual>;

}  // namespace ewald::diffraction
