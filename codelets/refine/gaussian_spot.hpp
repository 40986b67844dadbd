// One reflection in its shoebox, in closed form, for a core or a CUDA thread.
//
// Gaussian domains, mosaic, divergence and spectrum together give the reflection one Gaussian in reciprocal space. Over
// a shoebox q is linear in the pixel's place, so the spot is the exponential of a quadratic in x and y. Any parameter
// changes its logarithm by another quadratic, and six moments of the spot then give every derivative.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include "codelets/core/linear.hpp"

namespace ewald::refine {

/// The matrix of the product q × v.
EWALD_HOST_DEVICE inline Mat3 cross_matrix(Vec3 q) { return from_rows({0, -q.z, q.y}, {q.z, 0, -q.x}, {-q.y, q.x, 0}); }

/// Every reflection as one Gaussian in reciprocal space. The type also holds derivatives of its members.
struct PeakModel {
  Mat3 reciprocal = zero_matrix;         // q = reciprocal × hkl
  Mat3 peak_covariance = zero_matrix;    // From the domains and the divergence, in 1/Å².
  Mat3 mosaic_covariance = zero_matrix;  // In radians².
  double spectral_variance = 0;          // Relative.
  double log_strength = 0;               // Of a peak's height times √det of its covariance, for an intensity of 1.
  double b_factor = 0;

  EWALD_HOST_DEVICE Mat3 covariance_at(Vec3 q) const {
    const Mat3 turning = cross_matrix(q);
    return peak_covariance + turning * mosaic_covariance * transposed(turning) + spectral_variance * outer(q, q);
  }
};

/// Where each number that a spot depends on lies in a SpotVector. A covariance has xx, yy, zz, xy, yz and xz.
namespace spot_input {
inline constexpr int reciprocal = 0;  // By rows.
inline constexpr int peak_covariance = 9, mosaic_covariance = 15;
inline constexpr int spectral_variance = 21, b_factor = 22, log_strength = 23;
inline constexpr int q = 24;  // Of the box's pixels, which moves with its panel.
inline constexpr int count = 27;
}  // namespace spot_input

/// Slopes by those numbers, or a change of them. Zeros pad it to a whole warp.
using SpotVector = std::array<double, 32>;

/// Sets a covariance's entries, with a factor on those off the diagonal.
EWALD_HOST_DEVICE inline void set_symmetric(SpotVector& vector, int first, const Mat3& m, double factor) {
  vector[first] = m.row[0].x;
  vector[first + 1] = m.row[1].y;
  vector[first + 2] = m.row[2].z;
  vector[first + 3] = factor * m.row[0].y;
  vector[first + 4] = factor * m.row[1].z;
  vector[first + 5] = factor * m.row[0].z;
}

/// For a change of the model. For slopes, in which each entry off a covariance's diagonal counts twice, `factor` is 2.
EWALD_HOST_DEVICE inline SpotVector vector_of(const PeakModel& model, double factor = 1) {
  SpotVector vector{};
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) vector[spot_input::reciprocal + 3 * i + j] = model.reciprocal.row[i][j];
  }
  set_symmetric(vector, spot_input::peak_covariance, model.peak_covariance, factor);
  set_symmetric(vector, spot_input::mosaic_covariance, model.mosaic_covariance, factor);
  vector[spot_input::spectral_variance] = model.spectral_variance;
  vector[spot_input::b_factor] = model.b_factor;
  vector[spot_input::log_strength] = model.log_strength;
  return vector;
}

/// A shoebox, and how its pixels sample its spot. It stays the same during a round of the optimiser.
struct SpotBox {
  Vec3 hkl;
  Vec3 q;             // Of the ray to where the reflection was predicted.
  Vec3 by_x, by_y;    // How q changes for a pixel along each axis.
  double acceptance;  // Polarisation × solid angle × absorbed share.
  double x, y;        // Where that ray ends, in pixels from the box's corner.
  double weight;
  std::uint64_t first_pixel;
  std::int32_t width, height;
  std::int32_t row;  // Of its intensity.
  std::int32_t subpixels;
};

/// A sum for each of 1, x, y, x², xy and y², where x and y are pixels from the spot's centre.
template <class T>
using Moments = std::array<T, 6>;

struct GaussianSpot {
  static constexpr double max_squared_deviate = 32;  // The spot is cut off at 1e-7 of its height.

  /// `q` is that of the box's ray, after its panel has moved.
  EWALD_HOST_DEVICE GaussianSpot(const PeakModel& model, const SpotBox& box, Vec3 q) {
    constexpr double uniform_variance = 1.0 / 12;  // Over a unit interval.
    const double subpixel_area = 1.0 / (box.subpixels * box.subpixels);
    // A subpixel's own width counts as a Gaussian of the same variance.
    precision = inverse(model.covariance_at(box.q) +
                        uniform_variance * subpixel_area * (outer(box.by_x, box.by_x) + outer(box.by_y, box.by_y)));
    pull_x = precision * box.by_x;
    pull_y = precision * box.by_y;
    xx = dot(pull_x, box.by_x);
    xy = dot(pull_x, box.by_y);
    yy = dot(pull_y, box.by_y);

    const Vec3 ray_offset = q - model.reciprocal * box.hkl;
    const double along_x = dot(pull_x, ray_offset), along_y = dot(pull_y, ray_offset);
    const double sharpness = xx * yy - xy * xy;
    const double to_x = (xy * along_y - yy * along_x) / sharpness, to_y = (xy * along_x - xx * along_y) / sharpness;
    const Vec3 offset = ray_offset + to_x * box.by_x + to_y * box.by_y;
    x = box.x + to_x;
    y = box.y + to_y;
    pull = precision * offset;
    squared_excitation = dot(pull, offset);
    height = std::exp(model.log_strength - (model.b_factor * dot(box.q, box.q) + squared_excitation) / 2) *
             std::sqrt(determinant(precision)) * box.acceptance * subpixel_area;
  }

  /// A function's slopes, from the sum over the pixels of their moments times its slope by their photons.
  EWALD_HOST_DEVICE SpotVector slopes(const SpotBox& box, const Moments<double>& moments) const {
    const auto both_ways = [](Vec3 a, Vec3 b) { return outer(a, b) + outer(b, a); };
    const double sum = moments[0];
    const Vec3 sideways = moments[1] * pull_x + moments[2] * pull_y, by_peak = sum * pull + sideways;
    const Mat3 by_covariance =
        0.5 * (sum * (outer(pull, pull) - precision) + both_ways(pull, sideways) + moments[3] * outer(pull_x, pull_x) +
               moments[4] * both_ways(pull_x, pull_y) + moments[5] * outer(pull_y, pull_y));
    const Mat3 turning = cross_matrix(box.q);
    SpotVector all = vector_of({outer(by_peak, box.hkl), by_covariance, transposed(turning) * by_covariance * turning,
                                dot(box.q, by_covariance * box.q), sum, -sum * dot(box.q, box.q) / 2},
                               2);
    for (int i = 0; i < 3; ++i) all[spot_input::q + i] = -by_peak[i];
    return all;
  }

  Mat3 precision;
  Vec3 pull, pull_x, pull_y;  // The precision times the offset from the peak: at the centre, and for each pixel.
  double xx, xy, yy;          // The precision on the detector.
  double x, y;                // The centre, from the box's corner.
  double squared_excitation;  // From the Ewald sphere, in standard deviations of the rocking curve.
  double height;              // Photons in a subpixel at the centre, for an intensity of 1.
};

}  // namespace ewald::refine
