// A task list as the grid stages see it: where each product lies on its level, and which points it covers.
// Both stages work on columns along axis 1 (y). Axis 0 (x) spans SIMD lanes, and axis 2 (z) is cut into slabs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/periodic.hpp"
#include "codelets/core/view.hpp"
#include "codelets/grid/pairs.hpp"

namespace ewald::grid {

/// The most steps that a task may reach from its centre along an axis.
inline constexpr int max_extent = 1000;
/// Slabs start at multiples of this many planes.
inline constexpr int layer_planes = 4;
/// A GPU thread owns this many points of a column, and may start a Gaussian's recurrence as far outside its box.
inline constexpr int column_points = 16;
/// Kernels are compiled for each degree up to this, and once for any degree.
inline constexpr int max_unrolled_degree = 6;

/// From lo to hi, both included.
struct Interval {
  int lo, hi;
  EWALD_HOST_DEVICE bool contains(int i) const { return lo <= i && i <= hi; }
  EWALD_HOST_DEVICE bool empty() const { return hi < lo; }
  EWALD_HOST_DEVICE int size() const { return hi - lo + 1; }
};

/// One level. Polynomials on it are in the variables t = step · (index - centre), and the square of a distance is
/// t·metric·t: Cartesian coordinates in an orthorhombic cell, lattice coordinates in any other.
///
/// In a very skewed cell the terms of such a polynomial cancel, the more the higher its degree. Past `plain_degree` it
/// is therefore in the *upright* variables t₀, t₁ + (metric₀₁·t₀ + metric₁₂·t₂) / metric₁₁ and t₂ + shear·t₀, whose
/// axes are at right angles.
struct Lattice {
  std::int32_t period[3];
  std::int32_t stored[3];
  std::int32_t border[3];
  std::int32_t pitch;  // Of a padded row, which repeats its first points after the period if it holds a whole one.
  double step[3];
  double metric[3][3];
  double steps_per_root;  // 1 / (metric₁₁ · step₁)
  double shear;
  std::int32_t plain_degree;

  EWALD_HOST_DEVICE bool is_upright(int degree) const { return degree > plain_degree; }

  /// The local indices that a task with this border mask may touch.
  EWALD_HOST_DEVICE Interval window(int mask, int axis) const {
    const int hi = stored[axis] - 1 - ((mask >> (2 * axis + 1) & 1) != 0 ? border[axis] : 0);
    return {(mask >> (2 * axis) & 1) != 0 ? border[axis] : 0, hi < period[axis] ? hi : period[axis] - 1};
  }
  EWALD_HOST_DEVICE std::size_t plane_size() const { return std::size_t(stored[0]) * stored[1]; }
  EWALD_HOST_DEVICE std::size_t size() const { return plane_size() * stored[2]; }
  EWALD_HOST_DEVICE std::size_t padded_plane_size() const { return std::size_t(pitch) * stored[1]; }
};

enum class Rule : std::uint8_t {
  stepped,  // The points are in a table.
  sphere,   // The true sphere, with the Gaussian as a recurrence along each column.
  steep,    // The true sphere where that recurrence could overflow, with an exponential for each point.
};

/// Zeros on both sides of each row of a stepped sphere's table, so that a whole vector may be read at its ends.
inline constexpr int shape_margin = max_lanes;
/// A stepped sphere up to this extent has a second, *packed* table, with the bytes of four layers in each entry.
inline constexpr int max_packed_extent = 100;
inline constexpr int packed_layers = 4;
/// How many planes the last byte of an entry lies beyond the first.
inline constexpr int packed_span = (packed_layers - 1) * layer_planes;

/// A *step* counts points from `cell`. The task's box has the steps -extent to extent + 1 on each axis.
struct alignas(16) Footprint {
  std::int32_t cell[3];  // The local index of the lattice point below the centre.
  float bound;           // No point is further from the cell than this, in the measure of Bins::weight.
  double centre[3];      // In steps.
  double exponent;
  double radius_squared;
  std::int32_t shape;  // Where its table starts, under Rule::stepped.
  std::int32_t group;
  std::int32_t pair;
  std::int16_t extent[3];
  std::uint8_t mask;
  std::uint8_t degree;  // Before the call adds to it.
  Rule rule;
  std::uint8_t section;  // Of the matrix. A pass of collocation takes some of them.

  EWALD_HOST_DEVICE Interval box(int axis) const { return {-extent[axis], extent[axis] + 1}; }
  /// The table's entry for a column: a value n stands for the steps 1 - n to n along y.
  EWALD_HOST_DEVICE int shape_index(int x, int z) const { return entry_of(x, z > 0 ? z - 1 : -z); }

  EWALD_HOST_DEVICE bool is_packed() const {
    return extent[0] <= max_packed_extent && extent[1] <= max_packed_extent && extent[2] <= max_packed_extent;
  }
  EWALD_HOST_DEVICE Interval packed_planes() const { return {box(2).lo - packed_span, box(2).hi}; }
  /// Byte k of this entry is the value for the column at x and z + k · layer_planes.
  EWALD_HOST_DEVICE int packed_index(int x, int z) const { return entry_of(x, extent[2] + 1 + z - packed_planes().lo); }

  EWALD_HOST_DEVICE int row_size() const { return 2 * (extent[0] + 1 + shape_margin); }
  EWALD_HOST_DEVICE int entry_of(int x, int row) const {
    return shape + row * row_size() + shape_margin + extent[0] + x;
  }
};

/// A level's footprints are sorted by the cube that holds their cell, with x running fastest.
struct Bins {
  std::int32_t shift;  // A cube has 2^shift cells along each axis.
  std::int32_t count[3];
  std::int32_t first;      // Of this level in the table of starts, which has one more entry than there are cubes.
  std::int32_t extent[3];  // The largest of any task.
  float weight[3];         // Σ weight · steps² is at most the square of the distance.
  float bound;             // The largest of any task.
};

/// What occurs among some tasks. A GPU kernel that need not handle everything needs fewer registers.
struct Variety {
  std::int32_t degree = 0;  // The largest.
  bool rules[3]{};
  bool packed = true;  // Whether every task is small enough for a packed table.

  void add(const Footprint& task) {
    if (task.degree > degree) degree = task.degree;
    rules[static_cast<int>(task.rule)] = true;
    packed = packed && task.is_packed();
  }
  void add(const Variety& other) {
    if (other.degree > degree) degree = other.degree;
    for (int rule = 0; rule < 3; ++rule) rules[rule] = rules[rule] || other.rules[rule];
    packed = packed && other.packed;
  }
  bool has(Rule rule) const { return rules[static_cast<int>(rule)]; }
  bool is_packed_stepped() const { return packed && !has(Rule::sphere) && !has(Rule::steep); }
};

/// The effort of some tasks, for cost estimates.
struct Work {
  double tasks = 0;
  double points = 0;        // Weighted by their rule.
  double point_degree = 0;  // The same, times each task's degree.

  Work& operator+=(const Work& other) {
    tasks += other.tasks;
    points += other.points;
    point_degree += other.point_degree;
    return *this;
  }
  Work operator*(double factor) const { return {tasks * factor, points * factor, point_degree * factor}; }
  Cost cost(int added_degree) const {
    const double operations = 4000 * tasks + (3 + added_degree) * points + point_degree;
    return Cost::in_doubles(operations * 6e-11, operations * 3e-13);
  }
};

}  // namespace ewald::grid
