#include "runtime/grid/placement.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/grid/refuse.hpp"
#include "runtime/grid/variables.hpp"

namespace ewald::grid {
namespace {

constexpr int max_points_per_axis = 1 << 20;
constexpr double max_points_per_plane = 1e9;  // Offsets within a padded plane have 32 bits.
constexpr double max_points = 1e10;
constexpr std::size_t max_shape_values = std::size_t{1} << 25;
constexpr double furthest_cell = 1e9;
constexpr int widest_halo = 40;
/// The cross term of a true sphere's exponent may reach this before its factors come near overflow.
constexpr double steepest_recurrence = 300;

/// std::floor is a call on baseline x86-64.
int floor_of(double value) {
  const int truncated = static_cast<int>(value);
  return truncated - (value < truncated ? 1 : 0);
}

template <class Matrix>
double cofactor(const Matrix& m, int i, int j) {
  return m[(i + 1) % 3][(j + 1) % 3] * m[(i + 2) % 3][(j + 2) % 3] -
         m[(i + 1) % 3][(j + 2) % 3] * m[(i + 2) % 3][(j + 1) % 3];
}

template <class Matrix>
double determinant(const Matrix& m) {
  return m[0][0] * cofactor(m, 0, 0) + m[0][1] * cofactor(m, 0, 1) + m[0][2] * cofactor(m, 0, 2);
}

/// The largest share of the metric's diagonal that leaves it positive definite, from below.
double diagonal_share(const double (&metric)[3][3]) {
  double share = 0;
  for (int halvings = 1; halvings <= 20; ++halvings) {
    const double trial = share + std::ldexp(1.0, -halvings);
    double rest[3][3];
    for (int i = 0; i < 9; ++i) rest[i / 3][i % 3] = metric[i / 3][i % 3] * (i / 3 == i % 3 ? 1 - trial : 1);
    if (cofactor(rest, 2, 2) > 0 && determinant(rest) > 0) share = trial;
  }
  return share;
}

void check_sizes(const Level& level, std::size_t index) {
  const auto check = [&](const char* name, const std::array<int, 3>& values, int least) {
    for (int axis = 0; axis < 3; ++axis) {
      if (values[axis] >= least && values[axis] <= max_points_per_axis) continue;
      refuse("levels/{}[{}][{}] is {}, but must be {} to {}", name, index, axis, values[axis], least,
             max_points_per_axis);
    }
  };
  check("npts_global", level.npts_global, 1);
  check("npts_local", level.npts_local, 0);
  check("shift_local", level.shift_local, -max_points_per_axis);
  check("border_width", level.border_width, 0);
  if (const double plane = 1.0 * level.npts_local[0] * level.npts_local[1]; plane > max_points_per_plane) {
    refuse("levels/npts_local[{}] makes planes of {} points, but the limit is {:g}", index, plane,
           max_points_per_plane);
  }
  if (static_cast<double>(level.size()) > max_points) {
    refuse("levels/npts_local[{}] makes {} points, but the limit is {:g}", index, level.size(), max_points);
  }
}

void check_steps(const Level& level, std::size_t index, bool orthorhombic) {
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      const double step = level.dh[i][j];
      if (!std::isfinite(step)) refuse("levels/dh[{}][{}][{}] is {}, but must be finite", index, i, j, step);
      if (orthorhombic && (i == j ? step <= 0 : std::abs(step) > 1e-14 * std::abs(level.dh[i][i]))) {
        refuse("levels/dh[{}][{}][{}] is {}, but an orthorhombic cell needs a diagonal dh with positive steps", index,
               i, j, step);
      }
    }
  }
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) {
      double product = 0;
      for (int k = 0; k < 3; ++k) product += level.dh[i][k] * level.dh_inv[k][j];
      if (std::abs(product - (i == j ? 1 : 0)) <= 1e-3) continue;
      refuse("levels/dh_inv[{}] is not the inverse of dh: element [{}][{}] of their product is {}", index, i, j,
             product);
    }
  }
}

/// The sphere's own table is the last in `tables`.
void append_packed(const Footprint& sphere, std::vector<std::int32_t>& tables) {
  if (!sphere.is_packed()) return;
  tables.resize(tables.size() + std::size_t(sphere.packed_planes().size()) * sphere.row_size());
  for (int z = sphere.box(2).lo; z <= sphere.box(2).hi; ++z) {
    const std::int32_t* const reach = &tables[sphere.shape_index(sphere.box(0).lo, z)];
    for (int layer = 0; layer < packed_layers; ++layer) {
      std::int32_t* const packed = &tables[sphere.packed_index(sphere.box(0).lo, z - layer * layer_planes)];
      for (int x = 0; x < sphere.box(0).size(); ++x) packed[x] |= reach[x] << 8 * layer;
    }
  }
}

}  // namespace

Placement::Placement(const Level& level, std::size_t index, bool orthorhombic, std::size_t tasks)
    : level_(level), index_(index), orthorhombic_(orthorhombic) {
  check_sizes(level, index);
  check_steps(level, index, orthorhombic);
  const auto& dh = level.dh;
  const double volume = determinant(dh);
  double metric[3][3];
  for (int i = 0; i < 3; ++i) {
    lattice_.period[i] = level.npts_global[i];
    lattice_.stored[i] = level.npts_local[i];
    lattice_.border[i] = level.border_width[i];
    lattice_.step[i] = orthorhombic ? dh[i][i] : 1;
    for (int j = 0; j < 3; ++j) {
      inverse_[j][i] = cofactor(dh, i, j) / volume;
      metric[i][j] = dh[i][0] * dh[j][0] + dh[i][1] * dh[j][1] + dh[i][2] * dh[j][2];
      lattice_.metric[i][j] = orthorhombic ? (i == j ? 1 : 0) : metric[i][j];
      largest_step_ = std::max(largest_step_, std::abs(dh[i][j]));
      diagonal_ = diagonal_ && (i == j || (dh[i][j] == 0 && level.dh_inv[i][j] == 0));
    }
    steps_per_bohr_[i] = std::hypot(inverse_[0][i], inverse_[1][i], inverse_[2][i]);
  }
  lattice_.steps_per_root = 1 / (lattice_.metric[1][1] * lattice_.step[1]);
  lattice_.shear = upright_axes(dh).shear;
  lattice_.plain_degree = orthorhombic ? max_degree : plain_degree(dh);
  smallest_step_ = std::min({dh[0][0], dh[1][1], dh[2][2]});
  largest_radius_ = (max_extent - 3) / std::max({steps_per_bohr_[0], steps_per_bohr_[1], steps_per_bohr_[2]});
  points_per_volume_ = 4 * std::numbers::pi / 3 / std::abs(volume);

  const double unit = largest_step_ * largest_step_;
  bound_scale_ = 1.0001 / unit;  // The margin covers single precision.
  const double share = diagonal_share(metric);
  for (int i = 0; i < 3; ++i) bins_.weight[i] = static_cast<float>(share * metric[i][i] / unit);
  for (bins_.shift = 3;; ++bins_.shift) {
    for (int i = 0; i < 3; ++i) bins_.count[i] = ((lattice_.period[i] - 1) >> bins_.shift) + 1;
    if (key_count() <= std::clamp<std::size_t>(2 * tasks, 1 << 15, 1 << 24)) break;
  }
}

int Placement::locate(Location& location, double radius, int mask, std::size_t task, ShapeTables& shapes) {
  if (radius > largest_radius_) {
    refuse("tasks/radius[{}] is {}, but the limit on level {} is {:.6g} ({} steps)", task, radius, index_,
           largest_radius_, max_extent - 3);
  }
  const auto times = [diagonal = diagonal_](const auto& row, const auto& matrix, int d) {
    return diagonal ? row[d] * matrix[d][d] : row[0] * matrix[0][d] + row[1] * matrix[1][d] + row[2] * matrix[2][d];
  };
  const double centre[3] = {location.centre[0], location.centre[1], location.centre[2]};
  int cell[3];
#pragma GCC unroll 3
  for (int d = 0; d < 3; ++d) {
    const double q = times(centre, level_.dh_inv, d);
    if (!(std::abs(q) < furthest_cell)) {
      refuse("task {} lies {:g} steps from the origin by its atoms/position and tasks/rab, but the limit is {:g}", task,
             q, furthest_cell);
    }
    cell[d] = floor_of(q);
  }
  double rest[3];
  for (int d = 0; d < 3; ++d) rest[d] = centre[d] - times(cell, level_.dh, d);
  int bin = 0;
  int octant = 0;
#pragma GCC unroll 3
  for (int d = 2; d >= 0; --d) {
    const double steps = times(rest, inverse_, d);
    const int whole = is_stepped(mask) ? 0 : floor_of(steps);
    location.centre[d] = steps - whole;
    const int local = wrap(cell[d] + whole - level_.shift_local[d], lattice_.period[d]);
    location.cell[d] = local;
    bin = bin * bins_.count[d] + (local >> bins_.shift);
    octant = 2 * octant + (local >> (bins_.shift - 1) & 1);
  }
  if (is_stepped(mask)) fit_stepped(location, radius, task, shapes);
  return 8 * bin + octant;
}

void Placement::complete(Shape& shape, double radius_squared) {
  shape.radius_squared = radius_squared;
  shape.bound = static_cast<float>(radius_squared * bound_scale_);
  bins_.bound = std::max(bins_.bound, shape.bound);
  for (int d = 0; d < 3; ++d) bins_.extent[d] = std::max<int>(bins_.extent[d], shape.extent[d]);
}

inline void Placement::fit_stepped(Location& location, double radius, std::size_t task, ShapeTables& shapes) {
  const int steps = location.radius_steps = std::max(1, -floor_of(-radius / smallest_step_));
  if (steps >= std::ssize(shapes_)) shapes_.resize(steps + 1);
  if (shapes_[steps].start < 0) shapes_[steps] = stepped_sphere(smallest_step_ * steps, shapes);
  for (int d = 0; d < 3; ++d) {
    if (lattice_.stored[d] == lattice_.period[d]) continue;
    const Interval box{location.cell[d] - shapes_[steps].extent[d], location.cell[d] + shapes_[steps].extent[d] + 1};
    if (box.lo >= 0 && box.hi < std::min(lattice_.stored[d], lattice_.period[d])) continue;
    refuse(
        "task {} does not fit level {}: with tasks/radius {} and no border_mask it needs the local indices {} to {} on "
        "axis {}, but levels/npts_local is {}",
        task, index_, radius, box.lo, box.hi, d, lattice_.stored[d]);
  }
}

Placement::Shape Placement::stepped_sphere(double radius, ShapeTables& shapes) {
  const auto steps_within = [&](double length, int d) { return floor_of(1e-8 + length * level_.dh_inv[d][d]); };
  const auto left_after = [&](double square, int steps, int d) {
    return square - (steps * level_.dh[d][d]) * (steps * level_.dh[d][d]);
  };
  Shape shape{static_cast<std::int32_t>(shapes.values.size())};
  for (int d = 0; d < 3; ++d) shape.extent[d] = static_cast<std::int16_t>(steps_within(radius, d));
  const int half = shape.extent[0] + 1 + shape_margin;
  const std::size_t size = std::size_t{2} * half * (shape.extent[2] + 1);
  shapes.columns += size;
  if (shapes.columns > max_shape_values) {
    refuse("tasks/radius: up to level {}, the spheres of different radii have more than {} columns, which is the limit",
           index_, max_shape_values);
  }
  shapes.values.resize(shape.start + size);
  for (int e2 = 0; e2 <= shape.extent[2]; ++e2) {
    std::int32_t* const beyond = shapes.values.data() + shape.start + (2 * e2 + 1) * half;  // The entry of step 1.
    const double in_plane = left_after(radius * radius, e2, 2);
    const int rows = steps_within(std::sqrt(std::max(0.0, in_plane)), 1) + 1;
    // Rows shorten away from the centre, so the last one that holds a column is that column's reach.
    for (int e1 = rows - 1, e0 = 0; e1 >= 0; --e1) {
      const int last = steps_within(std::sqrt(std::max(0.0, left_after(in_plane, e1, 1))), 0);
      for (; e0 <= last; ++e0) beyond[e0] = beyond[-1 - e0] = e1 + 1;
    }
  }
  append_packed({.shape = shape.start, .extent = {shape.extent[0], shape.extent[1], shape.extent[2]}}, shapes.values);
  complete(shape, radius * radius * 1.003);  // dh_inv may be that far from the inverse.
  return shape;
}

const Placement::Shape& Placement::true_sphere(const Location& location, double exponent, double radius) {
  Shape& shape = latest_sphere_;
  double reach[3];
  for (int d = 0; d < 3; ++d) {
    const double steps = radius * steps_per_bohr_[d] + std::max(-location.centre[d], location.centre[d] - 1);
    shape.extent[d] = static_cast<std::int16_t>(std::max(0, floor_of(steps + 1e-6)));
    reach[d] = (shape.extent[d] + 2 + (d == 1 ? column_points : 0)) * lattice_.step[d];
  }
  const double slope = std::abs(lattice_.metric[0][1]) * reach[0] + std::abs(lattice_.metric[1][2]) * reach[2];
  shape.rule = 2 * exponent * slope * reach[1] > steepest_recurrence ? Rule::steep : Rule::sphere;
  complete(shape, radius * radius);
  return shape;
}

Lattice Placement::lattice() const {
  Lattice lattice = lattice_;
  const int own = std::min(lattice.stored[0], lattice.period[0]);
  const int halo = own == lattice.period[0] ? std::min({2 * bins_.extent[0] + 1, widest_halo, own}) : 0;
  // An odd number of cache lines keeps the rows of a column out of each other's cache sets.
  lattice.pitch = ((own + halo + max_lanes - 1) / max_lanes | 1) * max_lanes;
  return lattice;
}

void Placement::add_transforms(int degree, std::vector<double>& transforms) const {
  add_transform(level_.dh, degree, transforms);
  add_transform(upright_axes(level_.dh).axes, degree, transforms);
}

}  // namespace ewald::grid
