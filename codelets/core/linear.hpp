// Three-vectors and 3 x 3 matrices for host and device code.
#pragma once

#include <cmath>

#include "codelets/core/view.hpp"

namespace ewald {

inline constexpr double pi = 3.14159265358979323846;
inline constexpr double degree = pi / 180;

struct Vec3 {
  double x = 0, y = 0, z = 0;

  EWALD_HOST_DEVICE constexpr double operator[](int i) const { return i == 0 ? x : i == 1 ? y : z; }
  bool operator==(const Vec3&) const = default;
};

EWALD_HOST_DEVICE constexpr Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
EWALD_HOST_DEVICE constexpr Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
EWALD_HOST_DEVICE constexpr Vec3 operator-(Vec3 a) { return {-a.x, -a.y, -a.z}; }
EWALD_HOST_DEVICE constexpr Vec3 operator*(double s, Vec3 a) { return {s * a.x, s * a.y, s * a.z}; }
EWALD_HOST_DEVICE constexpr Vec3 operator/(Vec3 a, double s) { return (1 / s) * a; }
EWALD_HOST_DEVICE constexpr double dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
EWALD_HOST_DEVICE constexpr Vec3 cross(Vec3 a, Vec3 b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
EWALD_HOST_DEVICE inline double length(Vec3 a) { return std::sqrt(dot(a, a)); }
EWALD_HOST_DEVICE inline Vec3 unit(Vec3 a) { return a / length(a); }
EWALD_HOST_DEVICE inline Vec3 rounded(Vec3 a) { return {std::rint(a.x), std::rint(a.y), std::rint(a.z)}; }

/// Some unit vector at right angles to `a`.
EWALD_HOST_DEVICE inline Vec3 perpendicular(Vec3 a) {
  return unit(cross(a, std::abs(a.x) < std::abs(a.z) ? Vec3{1, 0, 0} : Vec3{0, 0, 1}));
}

/// Stored by rows. The default is the identity.
struct Mat3 {
  Vec3 row[3] = {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}};

  EWALD_HOST_DEVICE constexpr Vec3 column(int j) const { return {row[0][j], row[1][j], row[2][j]}; }
  bool operator==(const Mat3&) const = default;
};

EWALD_HOST_DEVICE constexpr Mat3 from_rows(Vec3 a, Vec3 b, Vec3 c) { return {{a, b, c}}; }
EWALD_HOST_DEVICE constexpr Mat3 transposed(const Mat3& m) { return {{m.column(0), m.column(1), m.column(2)}}; }
EWALD_HOST_DEVICE constexpr Mat3 from_columns(Vec3 a, Vec3 b, Vec3 c) { return transposed(from_rows(a, b, c)); }
EWALD_HOST_DEVICE constexpr Mat3 outer(Vec3 a, Vec3 b) { return {{a.x * b, a.y * b, a.z * b}}; }
inline constexpr Mat3 zero_matrix = from_rows({}, {}, {});

EWALD_HOST_DEVICE constexpr Vec3 operator*(const Mat3& m, Vec3 v) {
  return {dot(m.row[0], v), dot(m.row[1], v), dot(m.row[2], v)};
}
/// The row vector times the matrix.
EWALD_HOST_DEVICE constexpr Vec3 operator*(Vec3 v, const Mat3& m) {
  return v.x * m.row[0] + v.y * m.row[1] + v.z * m.row[2];
}
EWALD_HOST_DEVICE constexpr Mat3 operator*(const Mat3& a, const Mat3& b) {
  return {{a.row[0] * b, a.row[1] * b, a.row[2] * b}};
}
EWALD_HOST_DEVICE constexpr Mat3 operator*(double s, const Mat3& m) {
  return {{s * m.row[0], s * m.row[1], s * m.row[2]}};
}
EWALD_HOST_DEVICE constexpr Mat3 operator+(const Mat3& a, const Mat3& b) {
  return {{a.row[0] + b.row[0], a.row[1] + b.row[1], a.row[2] + b.row[2]}};
}
EWALD_HOST_DEVICE constexpr Mat3 operator-(const Mat3& a, const Mat3& b) { return a + -1.0 * b; }
/// The sum of the products of corresponding elements.
EWALD_HOST_DEVICE constexpr double dot(const Mat3& a, const Mat3& b) {
  return dot(a.row[0], b.row[0]) + dot(a.row[1], b.row[1]) + dot(a.row[2], b.row[2]);
}
EWALD_HOST_DEVICE constexpr double determinant(const Mat3& m) { return dot(m.row[0], cross(m.row[1], m.row[2])); }
EWALD_HOST_DEVICE constexpr Mat3 inverse(const Mat3& m) {
  return (1 / determinant(m)) *
         from_columns(cross(m.row[1], m.row[2]), cross(m.row[2], m.row[0]), cross(m.row[0], m.row[1]));
}

/// The right-handed rotation about `turn` by its length in radians.
EWALD_HOST_DEVICE inline Mat3 rotation(Vec3 turn) {
  const double angle = length(turn);
  if (angle == 0) return {};
  const Vec3 m = turn / angle;
  const Mat3 crossing = from_rows({0, -m.z, m.y}, {m.z, 0, -m.x}, {-m.y, m.x, 0});
  return std::cos(angle) * Mat3{} + std::sin(angle) * crossing + (1 - std::cos(angle)) * outer(m, m);
}

}  // namespace ewald
