#include "runtime/refine/gaussian_spot.hpp"

namespace ewald::refine {
namespace {

constexpr double min_sigma_in_subpixels = 0.6;
constexpr double max_subpixels = 16;
constexpr double uniform_variance = 1.0 / 12;  // Over a unit interval.

Mat3 both_ways(Vec3 a, Vec3 b) { return outer(a, b) + outer(b, a); }

}  // namespace

void SpotSampling::choose_subpixels(const PeakModel& model) {
  const Mat3 precision = inverse(model.covariance_at(ray.q));
  const double sharpest = std::max(dot(ray.by_x, precision * ray.by_x), dot(ray.by_y, precision * ray.by_y));
  subpixels =
      static_cast<int>(std::fmax(std::fmin(std::ceil(min_sigma_in_subpixels * std::sqrt(sharpest)), max_subpixels), 1));
}

GaussianSpot::GaussianSpot(const PeakModel& model, const Box& box, const SpotSampling& sampling, Vec3 q)
    : box_(box), sampling_(sampling) {
  const PixelRay& ray = sampling.ray;
  const double subpixel_area = 1.0 / (sampling.subpixels * sampling.subpixels);
  // A subpixel's own width counts as a Gaussian of the same variance.
  precision_ = inverse(model.covariance_at(ray.q) +
                       uniform_variance * subpixel_area * (outer(ray.by_x, ray.by_x) + outer(ray.by_y, ray.by_y)));
  pull_x_ = precision_ * ray.by_x;
  pull_y_ = precision_ * ray.by_y;
  xx_ = dot(pull_x_, ray.by_x);
  xy_ = dot(pull_x_, ray.by_y);
  yy_ = dot(pull_y_, ray.by_y);

  const Vec3 ray_offset = q - model.reciprocal * model::to_vector(box.hkl);
  const double along_x = dot(pull_x_, ray_offset), along_y = dot(pull_y_, ray_offset);
  const double sharpness = xx_ * yy_ - xy_ * xy_;
  const double to_x = (xy_ * along_y - yy_ * along_x) / sharpness, to_y = (xy_ * along_x - xx_ * along_y) / sharpness;
  const Vec3 offset = ray_offset + to_x * ray.by_x + to_y * ray.by_y;
  x_ = box.x - box.place.fast + to_x;
  y_ = box.y - box.place.slow + to_y;
  pull_ = precision_ * offset;
  squared_excitation_ = dot(pull_, offset);
  height_ = std::exp(model.log_strength - (model.b_factor * dot(ray.q, ray.q) + squared_excitation_) / 2) *
            std::sqrt(determinant(precision_)) * ray.acceptance * subpixel_area;
}

Quadratic GaussianSpot::change_by(Vec3 motion) const {
  return {-dot(pull_, motion), -dot(pull_x_, motion), -dot(pull_y_, motion)};
}

Quadratic GaussianSpot::change_by(const PeakModel& change) const {
  const Vec3 q = sampling_.ray.q;
  Quadratic result = change_by(-(change.reciprocal * model::to_vector(box_.hkl)));
  result[0] += change.log_strength - change.b_factor * dot(q, q) / 2;
  const Mat3 widening = change.covariance_at(q);
  const Vec3 centre = widening * pull_, along_x = widening * pull_x_;
  result[0] += (dot(centre, pull_) - dot(precision_, widening)) / 2;
  result[1] += dot(centre, pull_x_);
  result[2] += dot(centre, pull_y_);
  result[3] = dot(along_x, pull_x_) / 2;
  result[4] = dot(along_x, pull_y_);
  result[5] = dot(widening * pull_y_, pull_y_) / 2;
  return result;
}

Vec3 GaussianSpot::add_slopes(const Quadratic& moments, PeakModel& slopes) const {
  const auto [sum, x, y, xx, xy, yy] = moments;
  const Vec3 q = sampling_.ray.q, sideways = x * pull_x_ + y * pull_y_, by_peak = sum * pull_ + sideways;
  const Mat3 by_covariance =
      0.5 * (sum * (outer(pull_, pull_) - precision_) + both_ways(pull_, sideways) + xx * outer(pull_x_, pull_x_) +
             xy * both_ways(pull_x_, pull_y_) + yy * outer(pull_y_, pull_y_));
  const Mat3 turning = cross_matrix(q);
  slopes.reciprocal = slopes.reciprocal + outer(by_peak, model::to_vector(box_.hkl));
  slopes.peak_covariance = slopes.peak_covariance + by_covariance;
  slopes.mosaic_covariance = slopes.mosaic_covariance + transposed(turning) * by_covariance * turning;
  slopes.spectral_variance += dot(q, by_covariance * q);
  slopes.log_strength += sum;
  slopes.b_factor -= sum * dot(q, q) / 2;
  return -by_peak;
}

}  // namespace ewald::refine
