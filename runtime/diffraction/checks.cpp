#include "runtime/diffraction/checks.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace ewald::diffraction {
namespace {

constexpr double largest = 1e30;
constexpr double smallest = 1e-30;

double largest_element(const Mat3& matrix) {
  double found = 0;
  for (const Vec3& row : matrix.row) found = std::max({found, std::abs(row.x), std::abs(row.y), std::abs(row.z)});
  return found;
}

}  // namespace

void refuse(const Place& place, const std::string& cause) {
  const std::string message = fmt::format("{}: {}", place.name, cause);
  if (place.list) throw RowError(*place.list, place.row, message);
  throw InputError(message);
}

void check(const Place& place, double value, Rule rule) {
  if (!std::isfinite(value)) refuse(place, fmt::format("{} is not a finite number", value));
  if (rule == Rule::not_negative && value < 0) refuse(place, fmt::format("{} is negative", value));
  if (rule == Rule::positive && value <= 0) refuse(place, fmt::format("{} is not positive", value));
  if (std::abs(value) > largest) refuse(place, fmt::format("{} is past the limit of {}", value, largest));
  if (rule == Rule::positive && value < smallest) {
    refuse(place, fmt::format("{} is below the limit of {}", value, smallest));
  }
}

void check(const Place& place, Vec3 value, Rule rule) {
  for (int i = 0; i < 3; ++i) check(place, value[i], rule);
}

void check_count(const Place& place, double count, double least, double most) {
  if (count < least) refuse(place, fmt::format("{} is too few; give at least {}", count, least));
  if (count > most) refuse(place, fmt::format("{} is past the limit of {}", count, most));
}

void check_direction(const Place& place, Vec3 direction) {
  check(place, direction);
  if (length(direction) < smallest) refuse(place, "a direction cannot be zero");
}

void check_rotation(const Place& place, const Mat3& matrix) {
  for (const Vec3& row : matrix.row) check(place, row);
  const double error = largest_element(matrix * transposed(matrix) - Mat3{});
  if (error > 1e-6) {
    refuse(place, fmt::format("not a rotation: its rows are orthonormal to {:.1e}, and must be to 1e-6", error));
  }
  if (determinant(matrix) < 0) refuse(place, "not a rotation: its determinant is -1");
}

void check_operations(const Place& place, const std::vector<Mat3>& operations) {
  check_count(place, operations.size(), 1, 48);
  for (const Mat3& operation : operations) {
    const bool is_whole = std::ranges::all_of(operation.row, [](Vec3 row) { return rounded(row) == row; });
    if (!is_whole || std::abs(determinant(operation)) != 1 || largest_element(operation) > 10) {
      refuse(place, "an operation must be a matrix of small whole numbers with determinant 1 or -1");
    }
  }
}

}  // namespace ewald::diffraction
