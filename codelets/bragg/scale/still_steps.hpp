// What the codelets of still_scales.hpp do for one crystal.
#pragma once

#include <cmath>
#include <stdexcept>

#include "codelets/bragg/least_squares.hpp"
#include "codelets/bragg/scale/still_scales.hpp"
#include "codelets/bragg/team.hpp"

namespace ewald::bragg {

/// Finds a rank's term among the parts that hold them.
class TermParts {
 public:
  explicit TermParts(Many<In<Term>> parts) {
    if (parts.size() > RefineScales::max_parts) throw std::logic_error("the terms are in too many parts");
    while (width_ < parts.size()) width_ *= 2;
    for (std::size_t i = 0; i < width_; ++i) {
      const In<Term> own = i < parts.size() ? parts[i] : In<Term>{};
      terms_[i] = own.data;
      firsts_[i + 1] = firsts_[i] + static_cast<std::uint32_t>(own.size);
    }
  }

  /// Null if it has none.
  EWALD_HOST_DEVICE const Term* find(std::uint32_t rank) const {
    std::uint32_t part = 0;
    for (std::uint32_t step = width_ / 2; step > 0; step /= 2) part += firsts_[part + step] <= rank ? step : 0;
    return rank < firsts_[width_] ? terms_[part] + (rank - firsts_[part]) : nullptr;
  }

 private:
  std::uint32_t width_ = 1;
  const Term* terms_[RefineScales::max_parts] = {};
  std::uint32_t firsts_[RefineScales::max_parts + 1] = {};
};

/// A crystal's parameters in the form that the model takes for each observation.
struct StillCurve {
  EWALD_HOST_DEVICE StillCurve(const StillCrystal& crystal, const float* values) : crystal(crystal), values(values) {
    constexpr float max_split_squared = 0.9F;
    for (int part = 0; part < 3; ++part) variances[part] = std::exp(values[StillCrystal::domain + part]);
    const float logistic = 1 / (1 + std::exp(-values[StillCrystal::tails]));
    split = std::sqrt(max_split_squared * logistic);
    split_rate = split * (1 - logistic) / 2;
  }

  const StillCrystal& crystal;
  const float* values;
  float variances[3];
  float split;       // The two groups of blocks have 1 ± this times the mosaic variance.
  float split_rate;  // By the parameter `tails`.
};

/// Where an observation lies, or a vector of them.
template <class V>
struct StillPlace {
  V hkl[3];
  V dpsi, partiality;
};

/// What refinement needs of an observation besides its place, on the scale of y.
template <class V>
struct StillTarget {
  V value, variance;
  V variance_rate;      // By y.
  V relative_variance;  // SdAdd².
  V others, intensity;  // J without it, and with it.
  V independence;       // One less its share of J; 0 leaves it out.
};

EWALD_HOST_DEVICE inline StillPlace<float> place_of(const Columns& columns, std::size_t i) {
  const Hkl hkl = columns.hkl[i];
  return {{1.0F * hkl.h, 1.0F * hkl.k, 1.0F * hkl.l},
          columns.angle.empty() ? 0 : columns.angle[i],
          columns.stored_partiality(i)};
}

/// False if the observation tells nothing about its crystal.
EWALD_HOST_DEVICE inline bool find_target(const RefineScales::Params& params, const Columns& columns,
                                          const StillCrystal& crystal, std::size_t i, const StillPlace<float>& place,
                                          const Term* term, StillTarget<float>& target) {
  if (term == nullptr) return false;
  float inv_d2 = 0;
  for (const auto& row : crystal.to_beam_frame) {
    const float q = row[0] * place.hkl[0] + row[1] * place.hkl[1] + row[2] * place.hkl[2];
    inv_d2 += q * q;
  }
  const double correction = params.correction(columns, i, inv_d2);
  const auto sigma = static_cast<float>(columns.raw_sigma(i) * correction);
  target = {static_cast<float>(columns.raw_intensity(i) * correction),
            sigma * sigma,
            params.weighting.gain * static_cast<float>(correction),
            params.weighting.relative_variance(inv_d2),
            term->others,
            static_cast<float>(term->intensity()),
            1 - term->share};
  const float distance = crystal.has_rocking_curve ? place.dpsi : place.partiality;
  return std::isfinite(target.value + target.variance + target.intensity + distance) && target.variance > 0;
}

/// How far a crystal's intensities stand above zero, in all or nearer the beam. A few reflections that land on spots of
/// something else cannot lift them, since none counts for more than 3 sigma.
class SignalTest {
 public:
  EWALD_HOST_DEVICE void add(float shell_position, double partiality, double i_over_sigma) {
    constexpr double limit = 3;
    const double clipped = i_over_sigma > limit ? limit : i_over_sigma < -limit ? -limit : i_over_sigma;
    sums[0] += 1;
    EWALD_UNROLL for (int range = 0; range < ranges; ++range) {
      if (shell_position * static_cast<float>(1 << 2 * range) > 1) continue;
      sums[1 + 2 * range] += partiality * clipped;
      sums[2 + 2 * range] += partiality * partiality;
    }
  }
  /// Few weak observations may well add up to nothing, so it takes twenty to tell.
  EWALD_HOST_DEVICE double sigmas() const {
    constexpr double min_observations = 20;
    double greatest = sums[0] < min_observations ? INFINITY : 0;
    EWALD_UNROLL for (int range = 0; range < ranges; ++range) {
      greatest = std::fmax(greatest, sums[1 + 2 * range] / std::sqrt(sums[2 + 2 * range]));
    }
    return greatest;
  }

  static constexpr int ranges = 4;  // Each reaches half as far as the one before.
  double sums[1 + 2 * ranges] = {};
};

/// What the stored partialities and dpsi tell of the beam and of the rocking width.
struct CurveSums {
  EWALD_HOST_DEVICE void add(Vec3 q, float dpsi, float partiality) {
    sphere.add({q.x, q.y, q.z}, -0.5 * dot(q, q));
    const float size = std::sqrt(static_cast<float>(dot(q, q))), tau = std::abs(dpsi) * size;
    if (partiality > 0.005F && partiality < 0.95F && tau > 0)
      rocking.add({1, size}, tau / std::sqrt(-2 * std::log(partiality)));
  }
  EWALD_HOST_DEVICE bool solve_width(double (&width)[2]) {
    constexpr int min_points = 10;
    return rocking.at(0, 0) >= min_points && rocking.solve(width);
  }

  NormalEquations<3> sphere;  // Every q nearly has s0 . q = -|q|² / 2.
  NormalEquations<2> rocking;
};

/// Sets the beam's frame and the first widths, from those that the stored partialities imply: σ = width[0] + width[1]
/// q.
EWALD_HOST_DEVICE inline void start_curve(const StartScales::Params& params, Vec3 s0, const double (&width)[2],
                                          StillCrystal& crystal) {
  const Vec3 beam = unit(s0), across = perpendicular(beam);
  const Mat3 frame = from_rows(across, cross(beam, across), beam) * params.reciprocal;
  const double q2 = params.wilson.max_inv_d2, q = std::sqrt(q2);
  const double inner = std::fmax(width[0] + 0.3 * q * width[1], 1e-5), outer = width[0] + q * width[1];
  // Each part starts large enough to be refined.
  const double domain = 0.8 * inner * inner, rest = std::fmax(outer * outer - domain, 0.4 * domain);
  if (!std::isfinite(beam.x + rest)) return;
  crystal.has_rocking_curve = true;
  crystal.half_wavelength = static_cast<float>(0.5 / length(s0));
  for (int i = 0; i < 9; ++i) crystal.to_beam_frame[i / 3][i % 3] = static_cast<float>(frame.row[i / 3][i % 3]);
  crystal.values[StillCrystal::domain] = static_cast<float>(std::log(domain));
  crystal.values[StillCrystal::mosaicity] = static_cast<float>(std::log(0.75 * rest / q2));
  crystal.values[StillCrystal::bandwidth] = static_cast<float>(std::log(0.25 * rest / (q2 * q2)));
}

/// The curve's width at half the resolution limit, by which G exceeds the scale of a reflection on the sphere.
EWALD_HOST_DEVICE inline float log_width(const StillCrystal& crystal, float max_inv_d2) {
  if (!crystal.has_rocking_curve) return 0;
  const StillCurve curve(crystal, crystal.values);
  const float q2 = max_inv_d2 / 4;
  return std::log(curve.variances[0] + q2 * (curve.variances[1] + q2 * curve.variances[2])) / 2;
}

template <class Team>
EWALD_TEAM void start_scale(const Team& team, const StartScales::Params& params, const Columns& columns,
                            StillCrystal& crystal) {
  const bool has_curves = !columns.partiality.empty() && !columns.angle.empty();
  SignalTest signal;
  double scale[2] = {};
  CurveSums curve;
  for (std::size_t i = crystal.rows.first + team.rank(); i < crystal.rows.end; i += team.size()) {
    const Vec3 q = params.reciprocal * columns.hkl[i].vector();
    const auto inv_d2 = static_cast<float>(dot(q, q));
    const float p = columns.stored_partiality(i);
    if (!columns.is_usable(i) || !(p > 0)) continue;
    signal.add(shell_position(inv_d2, params.wilson.max_inv_d2), p, columns.raw_intensity(i) / columns.raw_sigma(i));
    params.wilson.add(inv_d2, columns.corrected_intensity(i), p, scale[0], scale[1]);
    if (has_curves) curve.add(q, columns.angle[i], p);
  }
  team.sum_each(signal.sums);
  team.sum_each(scale);
  team.sum_each(curve.sphere.values);
  team.sum_each(curve.rocking.values);
  if (team.rank() != 0) return;
  crystal.signal_sigmas = static_cast<float>(signal.sigmas());
  for (int i = 0; i < 9; ++i) {
    crystal.to_beam_frame[i / 3][i % 3] = static_cast<float>(params.reciprocal.row[i / 3][i % 3]);
  }
  double s0[3], width[2];
  if (curve.solve_width(width) && curve.sphere.solve(s0)) start_curve(params, {s0[0], s0[1], s0[2]}, width, crystal);
  crystal.first_log_scale = crystal.values[StillCrystal::log_scale] =
      static_cast<float>(WilsonCurve::log_scale(scale[0], scale[1])) + log_width(crystal, params.wilson.max_inv_d2);
}

/// The lower triangle by rows, and then the right-hand side.
inline constexpr int still_sums = StillCrystal::triangle + StillCrystal::parameters;

/// Whether one of those sums is of the first n parameters.
EWALD_HOST_DEVICE constexpr bool is_sum_of_first(int n, int sum) {
  return sum < n * (n + 1) / 2 || (sum >= StillCrystal::triangle && sum < StillCrystal::triangle + n);
}

/// Replaces a positive definite lower triangle by the inverse of its Cholesky factor. False if it is not one.
EWALD_HOST_DEVICE inline bool invert_root(double* triangle, int size) {
  for (int i = 0; i < size; ++i) {
    double* const row = triangle + i * (i + 1) / 2;
    double factor[StillCrystal::parameters], diagonal = row[i];
    for (int j = 0; j < i; ++j) {
      factor[j] = 0;
      for (int k = 0; k <= j; ++k) factor[j] += triangle[j * (j + 1) / 2 + k] * row[k];
      diagonal -= factor[j] * factor[j];
    }
    if (!(diagonal > 0 && diagonal < INFINITY)) return false;
    row[i] = 1 / std::sqrt(diagonal);
    for (int k = 0; k < i; ++k) {
      double sum = 0;
      for (int j = k; j < i; ++j) sum += factor[j] * triangle[j * (j + 1) / 2 + k];
      row[k] = -sum * row[i];
    }
  }
  return true;
}

/// Gauss-Newton steps on the Huber loss and the priors. `add_up(curve, sums)` gives the observations' normal equations.
template <class Team, class AddUp>
EWALD_TEAM void refine_scale(const Team& team, const RefineScales::Params& params, StillCrystal& crystal,
                             const AddUp& add_up) {
  constexpr int n = StillCrystal::parameters;
  // The model is far from linear beyond these.
  constexpr double max_steps[n] = {1, 20, 1, 1, 1, 2, 2e-3, 2e-3, 4e-3, 4e-3, 4e-3, 2, 2, 0.5, 0.5};
  constexpr double linear_size = 0.1;  // A step below this share of max_steps is the last one needed.
  // Sums in single precision can make a matrix of closely tied parameters indefinite.
  constexpr double damping = 1e-5;
  float values[n];
  for (int k = 0; k < n; ++k) values[k] = crystal.values[k];
  double sums[still_sums];
  for (int iteration = 0; iteration < params.iterations; ++iteration) {
    add_up(StillCurve(crystal, values), sums);
    double* const gradient = sums + StillCrystal::triangle;
    for (int k = 0; k < n; ++k) {
      const double weight = 1 / (double{params.priors.sigmas[k]} * params.priors.sigmas[k]);
      const double mean = params.priors.means[k] + (k == StillCrystal::log_scale ? crystal.first_log_scale : 0);
      sums[k * (k + 3) / 2] += weight + damping * sums[k * (k + 3) / 2];
      gradient[k] += weight * (mean - values[k]);
    }
    if (!invert_root(sums, n)) return;
    double step[n] = {}, size = 0;
    for (int i = 0; i < n; ++i) {
      const double* const row = sums + i * (i + 1) / 2;
      double along = 0;
      for (int k = 0; k <= i; ++k) along += row[k] * gradient[k];
      for (int k = 0; k <= i; ++k) step[k] += row[k] * along;
    }
    for (int k = 0; k < n; ++k) size = std::fmax(size, std::abs(step[k]) / max_steps[k]);
    if (!std::isfinite(step[0])) return;
    for (int k = 0; k < n; ++k) values[k] += static_cast<float>(step[k] / std::fmax(size, 1.0));
    if (size < linear_size) break;
  }
  team.sync();
  if (team.rank() != 0) return;
  for (int k = 0; k < n; ++k) crystal.values[k] += params.step * (values[k] - crystal.values[k]);
  for (int k = 0; k < StillCrystal::triangle; ++k) crystal.covariance_root[k] = static_cast<float>(sums[k]);
}

/// `scale` and `partiality` are the model's.
EWALD_HOST_DEVICE inline Term still_term(const ApplyScales::Params& params, const Columns& columns,
                                         const StillCrystal& crystal, std::uint32_t i, float inv_d2, float scale,
                                         float partiality, float scale_variance) {
  if (!params.scales) {
    const bool is_used = params.min_partiality == 0 || columns.stored_partiality(i) >= params.min_partiality;
    return params.term(columns, i, inv_d2, 1, 0, is_used);
  }
  const bool is_placed = std::isfinite(crystal.has_rocking_curve ? columns.angle[i] : columns.stored_partiality(i));
  if (!crystal.has_signal || !is_placed) return Term::none(i);
  return params.term(columns, i, inv_d2, scale * partiality, scale_variance, partiality >= params.min_partiality);
}

}  // namespace ewald::bragg
