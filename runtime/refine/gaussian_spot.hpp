// One reflection in its shoebox, in closed form.
//
// Gaussian domains, mosaic, divergence and spectrum together give the reflection one Gaussian in reciprocal space. Over
// a shoebox q is linear in the pixel's place, so the spot is the exponential of a quadratic in x and y. Any parameter
// changes its logarithm by another quadratic, and six moments of the spot then give every derivative.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/refine/shoeboxes.hpp"

namespace ewald::refine {

/// A number for each of 1, x, y, x², xy and y², where x and y are pixels from the spot's centre.
using Quadratic = std::array<double, 6>;

/// How a shoebox's pixels sample its spot. It stays the same during a round of the optimiser.
struct SpotSampling {
  PixelRay ray;  // To where the reflection was predicted.
  int subpixels = 1;

  /// Takes as many as keep the sum over a pixel within 0.5 % of its integral.
  void choose_subpixels(const PeakModel& model);
};

/// The box and the sampling must outlive it.
class GaussianSpot {
 public:
  /// `q` is that of the sampling's ray, after its panel has moved.
  GaussianSpot(const PeakModel& model, const Box& box, const SpotSampling& sampling, Vec3 q);

  /// Calls visit(pixel, moments) for each pixel that the spot lights, counted from the box's first. The first moment is
  /// the pixel's photons for an intensity of 1.
  template <class F>
  void each_pixel(const F& visit) const;

  /// Of the reflection from the Ewald sphere, in standard deviations of its rocking curve.
  double squared_excitation() const { return squared_excitation_; }

  /// How the logarithm of the spot changes as the q of its pixels moves, or as the model changes.
  Quadratic change_by(Vec3 motion) const;
  Quadratic change_by(const PeakModel& change) const;

  /// The reverse. From the sum over the pixels of their moments times a function's slope by their photons, adds its
  /// slopes by the model, and returns that by the q of the pixels.
  Vec3 add_slopes(const Quadratic& moments, PeakModel& slopes) const;

 private:
  static constexpr double max_squared_deviate = 32;  // The spot is cut off at 1e-7 of its height.

  const Box& box_;
  const SpotSampling& sampling_;
  Mat3 precision_;
  Vec3 pull_, pull_x_, pull_y_;  // The precision times the offset from the peak: at the centre, and for each pixel.
  double xx_, xy_, yy_;          // The precision on the detector.
  double x_, y_;                 // The centre, from the box's corner.
  double squared_excitation_;
  double height_;  // Photons in a subpixel there.
};

template <class F>
void GaussianSpot::each_pixel(const F& visit) const {
  const int subpixels = sampling_.subpixels, width = box_.place.n_fast;
  const double step = 1.0 / subpixels, curvature = std::exp(-xx_ * step * step), y_precision = yy_ - xy_ * xy_ / xx_;
  std::array<Quadratic, max_box_edge> row;
  std::fill_n(row.begin(), width, Quadratic{});
  for (int slow = 0; slow < box_.place.n_slow && height_ > 0; ++slow) {
    int first_lit = width, last_lit = -1;
    for (int j = 0; j < subpixels; ++j) {
      const double y = slow + (j + 0.5) * step - y_, squared_deviate = y_precision * y * y;
      if (!(squared_deviate < max_squared_deviate)) continue;
      const double ridge = -xy_ / xx_ * y, reach = std::sqrt((max_squared_deviate - squared_deviate) / xx_);
      const double from = std::max(std::ceil((x_ + ridge - reach) * subpixels - 0.5), 0.0);
      const double to = std::min(std::floor((x_ + ridge + reach) * subpixels - 0.5), width * subpixels - 1.0);
      if (!(from <= to)) continue;

      // Along a row, the ratio of a Gaussian's neighbouring values changes by a constant factor.
      double x = (from + 0.5) * step - x_;
      double photons = height_ * std::exp(-(squared_deviate + xx_ * (x - ridge) * (x - ridge)) / 2);
      double ratio = std::exp(-xx_ * step * (x - ridge + step / 2));
      const int last = static_cast<int>(to);
      int subpixel = static_cast<int>(from), fast = subpixel / subpixels;
      first_lit = std::min(first_lit, fast);
      for (; subpixel <= last; ++fast) {
        double sum = 0, sum_x = 0, sum_xx = 0;
        for (const int end = std::min(last + 1, (fast + 1) * subpixels); subpixel < end; ++subpixel) {
          sum += photons;
          sum_x += photons * x;
          sum_xx += photons * x * x;
          photons *= ratio;
          ratio *= curvature;
          x += step;
        }
        const Quadratic own{sum, sum_x, sum * y, sum_xx, sum_x * y, sum * y * y};
        for (std::size_t i = 0; i < own.size(); ++i) row[fast][i] += own[i];
      }
      last_lit = std::max(last_lit, fast - 1);
    }
    for (int fast = first_lit; fast <= last_lit; ++fast) {
      visit(slow * width + fast, row[fast]);
      row[fast] = {};
    }
  }
}

}  // namespace ewald::refine
