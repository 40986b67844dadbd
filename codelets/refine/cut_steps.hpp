// One shoebox, for a core or a CUDA thread. That is a few hundred pixels, once for the dozens of evaluations of a fit.
#pragma once

#include <cmath>

#include "codelets/core/linear.hpp"
#include "codelets/refine/cut.hpp"

namespace ewald::refine {

class BoxCutter {
 public:
  EWALD_HOST_DEVICE BoxCutter(const Cut::Params& params, In<std::int32_t> image, const CutBox& box, In<Disc> neighbours)
      : image_(image.data), width_(params.width), box_(box), neighbours_(neighbours) {}

  EWALD_HOST_DEVICE void copy(Out<std::int32_t> pixels) const {
    std::size_t next = box_.first_pixel;
    for (int y = box_.inner.y0; y < box_.inner.y1; ++y) {
      for (int x = box_.inner.x0; x < box_.inner.x1; ++x) {
        const double own = squared_distance(x, y, box_.x, box_.y);
        const bool is_own = !near_neighbour(x, y, [own](const Disc& /*unused*/) { return own; });
        pixels[next++] = is_own ? at(x, y) : Cut::untrusted;
      }
    }
  }

  EWALD_HOST_DEVICE Background fit() const {
    constexpr int max_passes = 8;
    Sums sums = sum_below(HUGE_VAL);
    for (int pass = 0; pass < max_passes && sums.count() > 0; ++pass) {
      const double mean = sums.moments.x / sums.count();
      // Negative pixels show the read noise, and no stray spot adds to them.
      const double limit = mean + 6 * std::sqrt(std::fmax(mean, 0.0) + 4 * sums.negative_squares / sums.count()) + 3;
      if (sums.largest <= limit) break;
      sums = sum_below(limit);
    }
    if (sums.count() <= 3) return {0, 0, 0, 0, 0};

    // Slopes are restrained to about 2 % for each pixel, which keeps a plane through half a ring level.
    const double level = std::fmax(sums.moments.x / sums.count(), 0.1);
    const double stiffness = 1 / (0.02 * 0.02 * level);
    const Vec3 plane = inverse(sums.normal + from_rows({}, {0, stiffness, 0}, {0, 0, stiffness})) * sums.moments;
    const double scatter = sums.squares - 2 * dot(plane, sums.moments) + dot(plane, sums.normal * plane);
    return {plane.x, plane.y, plane.z, scatter / (sums.count() - 3) - sums.moments.x / sums.count(),
            static_cast<std::int64_t>(sums.count())};
  }

 private:
  struct Sums {
    Mat3 normal = from_rows({}, {}, {});
    Vec3 moments;
    double squares = 0, negative_squares = 0, largest = -HUGE_VAL;
    EWALD_HOST_DEVICE double count() const { return normal.row[0].x; }
  };

  EWALD_HOST_DEVICE static double squared_distance(int x, int y, double to_x, double to_y) {
    return (x + 0.5 - to_x) * (x + 0.5 - to_x) + (y + 0.5 - to_y) * (y + 0.5 - to_y);
  }

  EWALD_HOST_DEVICE std::int32_t at(int x, int y) const { return image_[static_cast<std::size_t>(y) * width_ + x]; }

  template <class F>
  EWALD_HOST_DEVICE bool near_neighbour(int x, int y, const F& squared_reach) const {
    for (std::uint32_t i = 0; i < box_.neighbours; ++i) {
      const Disc& other = neighbours_[box_.first_neighbour + i];
      if (squared_distance(x, y, other.x, other.y) <= squared_reach(other)) return true;
    }
    return false;
  }

  EWALD_HOST_DEVICE Sums sum_below(double limit) const {
    Sums sums;
    for (int y = box_.outer.y0; y < box_.outer.y1; ++y) {
      for (int x = box_.outer.x0; x < box_.outer.x1; ++x) {
        if (box_.inner.holds(x, y)) continue;
        const double value = at(x, y);
        if (value == Cut::untrusted || value == INT32_MAX || value > limit) continue;
        if (near_neighbour(x, y, [](const Disc& other) { return other.radius * other.radius; })) continue;
        const Vec3 place{1, x + 0.5 - box_.x, y + 0.5 - box_.y};
        sums.normal = sums.normal + outer(place, place);
        sums.moments = sums.moments + value * place;
        sums.squares += value * value;
        sums.negative_squares += value < 0 ? value * value : 0;
        sums.largest = std::fmax(sums.largest, value);
      }
    }
    return sums;
  }

  const std::int32_t* image_;
  std::int32_t width_;
  CutBox box_;
  In<Disc> neighbours_;
};

}  // namespace ewald::refine
