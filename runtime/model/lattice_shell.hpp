#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "codelets/core/linear.hpp"

namespace ewald::model {

/// The points of a reciprocal lattice that lie between two spheres about −s0, and within `q_max` of the origin.
struct LatticeShell {
  Mat3 reciprocal;  // q = reciprocal × hkl
  Vec3 s0;
  double inner_radius, outer_radius, q_max;

  double max_index(int axis) const { return std::floor(length(inverse(reciprocal).row[axis]) * q_max); }

  /// Calls visit(hkl) for each. Every `max_index` must fit an int.
  void each_index(const auto& visit) const {
    const auto max_h = static_cast<int>(max_index(0)), max_k = static_cast<int>(max_index(1));
    const Vec3 step = reciprocal.column(2);
    for (int h = -max_h; h <= max_h; ++h) {
      for (int k = -max_k; k <= max_k; ++k) {
        const Vec3 from = reciprocal * Vec3{1.0 * h, 1.0 * k, 0};
        const auto [first, last] = inside_sphere(from, step, q_max);
        const auto [enters, leaves] = inside_sphere(from + s0, step, outer_radius);
        const auto [enters_inner, leaves_inner] = inside_sphere(from + s0, step, inner_radius);
        for (double l = std::ceil(std::max(first, enters)); l <= std::min(last, leaves); ++l) {
          if (l > enters_inner && l < leaves_inner) {
            l = std::ceil(leaves_inner) - 1;
          } else {
            visit(std::array{h, k, static_cast<int>(l)});
          }
        }
      }
    }
  }

 private:
  /// The t at which |from + t step| is below the radius. If there is none, the first is above the second.
  static std::pair<double, double> inside_sphere(Vec3 from, Vec3 step, double radius) {
    const double middle = -dot(from, step) / dot(step, step);
    const double half = middle * middle - (dot(from, from) - radius * radius) / dot(step, step);
    return half > 0 && radius > 0 ? std::pair{middle - std::sqrt(half), middle + std::sqrt(half)} : std::pair{1.0, 0.0};
  }
};

}  // namespace ewald::model
