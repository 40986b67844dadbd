#include "runtime/grid/variables.hpp"

#include <algorithm>
#include <cmath>

#include "codelets/core/linear.hpp"
#include "codelets/grid/pairs.hpp"

namespace ewald::grid {
namespace {

Vec3 axis(const Axes& axes, int d) { return {axes[d][0], axes[d][1], axes[d][2]}; }
double share_along(Vec3 vector, Vec3 direction) { return dot(vector, direction) / dot(direction, direction); }

}  // namespace

UprightAxes upright_axes(const Axes& steps) {
  const Vec3 y = axis(steps, 1);
  const Vec3 z = axis(steps, 2) - share_along(axis(steps, 2), y) * y;
  const Vec3 across_y = axis(steps, 0) - share_along(axis(steps, 0), y) * y;
  const double shear = share_along(across_y, z);
  const Vec3 x = across_y - shear * z;
  return {{{{x.x, x.y, x.z}, steps[1], {z.x, z.y, z.z}}}, shear};
}

int plain_degree(const Axes& steps) {
  // A Cartesian coordinate is a sum of three terms. `growth` is the most that their sizes add up to at unit distance.
  const Mat3 dual = transposed(inverse(from_rows(axis(steps, 0), axis(steps, 1), axis(steps, 2))));
  double growth = 1;
  for (int c = 0; c < 3; ++c) {
    for (const Vec3 sign : {Vec3{1, 1, 1}, Vec3{-1, 1, 1}, Vec3{1, -1, 1}, Vec3{1, 1, -1}}) {
      growth = std::max(growth, length(Vec3{sign.x * steps[0][c], sign.y * steps[1][c], sign.z * steps[2][c]} * dual));
    }
  }
  int highest = 0;
  while (highest < max_degree && std::pow(growth, highest + 1) <= 100) ++highest;
  return highest;
}

void add_transform(const Axes& axes, int degree, std::vector<double>& transforms) {
  const std::size_t first = transforms.size();
  transforms.resize(first + transform_start(degree + 1));
  transforms[first] = 1;
  for (int l = 1; l <= degree; ++l) {
    const int count = triangle_count(l);
    const int lower_count = triangle_count(l - 1);
    for (int row = 0; row < count; ++row) {
      // A Cartesian monomial is one of a lower degree times a coordinate, which is linear in the variables.
      const Monomial cartesian = monomial_at(monomial_count(l - 1) + row);
      const int c = cartesian.power[0] > 0 ? 0 : (cartesian.power[1] > 0 ? 1 : 2);
      const int lower_row = neighbour_index(cartesian, c, -1) - monomial_count(l - 2);
      const double* const lower = &transforms[first + transform_start(l - 1) + std::size_t(lower_row) * lower_count];
      double* const out = &transforms[first + transform_start(l) + std::size_t(row) * count];
      for (int column = 0; column < lower_count; ++column) {
        const Monomial term = monomial_at(monomial_count(l - 2) + column);
        for (int d = 0; d < 3; ++d) {
          out[neighbour_index(term, d, 1) - monomial_count(l - 1)] += lower[column] * axes[d][c];
        }
      }
    }
  }
}

}  // namespace ewald::grid
