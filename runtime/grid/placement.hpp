// Where a task lies on its level. Every rounding that picks a cell or a stepped sphere is done here, once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "codelets/grid/footprint.hpp"
#include "runtime/grid/problem.hpp"

namespace ewald::grid {

/// A point as a cell of the level and the steps from there.
struct Location {
  double centre[3];
  std::int32_t cell[3];
  std::int32_t radius_steps;  // Of a stepped sphere.
};

/// The tables of the stepped spheres on all levels.
struct ShapeTables {
  std::vector<std::int32_t> values;
  std::size_t columns = 0;  // The values without those of packed tables.
};

class Placement {
 public:
  /// Checks the level, and throws InputError. `tasks` bounds the number of bins.
  Placement(const Level& level, std::size_t index, bool orthorhombic, std::size_t tasks);

  /// Whether a task is too narrow to have any point.
  bool skips(double radius) const { return 2 * radius < largest_step_; }
  /// About how many points it has, weighted by what each costs.
  double points(double radius, int mask) const {
    const double reach = is_stepped(mask) ? radius + smallest_step_ : radius;
    return (is_stepped(mask) ? 1 : 2.5) * points_per_volume_ * reach * reach * reach;
  }

  /// Keys order the tasks by bin, and within one by octant.
  std::size_t key_count() const { return std::size_t{8} * bins_.count[0] * bins_.count[1] * bins_.count[2]; }
  /// Turns `centre` from bohr into steps, sets the cell and returns the key. May add a table to `shapes`.
  /// Throws InputError if the task does not fit the level.
  int locate(Location& location, double radius, int mask, std::size_t task, ShapeTables& shapes);
  /// Leaves the members that link it to its pair to the caller.
  /// It writes member by member, since a copy of a fresh struct would wait for the stores that made it.
  void place(const Location& location, double exponent, double radius, int mask, Footprint& footprint) {
    const Shape& shape = is_stepped(mask) ? shapes_[location.radius_steps] : true_sphere(location, exponent, radius);
    for (int d = 0; d < 3; ++d) {
      footprint.cell[d] = location.cell[d];
      footprint.centre[d] = location.centre[d];
      footprint.extent[d] = shape.extent[d];
    }
    footprint.bound = shape.bound;
    footprint.exponent = exponent;
    footprint.radius_squared = shape.radius_squared;
    footprint.shape = shape.start;
    footprint.mask = static_cast<std::uint8_t>(mask);
    footprint.rule = shape.rule;
  }

  /// These two cover the tasks placed so far.
  Lattice lattice() const;
  const Bins& bins() const { return bins_; }

  /// Appends the matrices that rewrite monomials up to this degree in lattice coordinates, then in upright variables.
  void add_transforms(int degree, std::vector<double>& transforms) const;

 private:
  struct Shape {
    std::int32_t start = -1;
    std::int16_t extent[3]{};
    Rule rule = Rule::stepped;
    float bound = 0;
    double radius_squared = 0;
  };

  bool is_stepped(int mask) const { return orthorhombic_ && mask == 0; }
  Shape stepped_sphere(double radius, ShapeTables& shapes);
  const Shape& true_sphere(const Location& location, double exponent, double radius);
  /// Sets its radius and bound, and lets the bins cover it.
  void complete(Shape& shape, double radius_squared);
  void fit_stepped(Location& location, double radius, std::size_t task, ShapeTables& shapes);

  Level level_;
  std::size_t index_;
  bool orthorhombic_;
  bool diagonal_ = true;  // Whether dh and dh_inv are exactly so.
  Lattice lattice_{};
  Bins bins_{};
  double inverse_[3][3]{};  // Of dh, to rounding; dh_inv only picks a stepped sphere and its cell.
  double steps_per_bohr_[3]{};
  double smallest_step_ = 0;  // Of an orthorhombic cell.
  double largest_step_ = 0;
  double largest_radius_ = 0;
  double points_per_volume_ = 0;
  double bound_scale_ = 0;
  std::vector<Shape> shapes_;  // By the radius in smallest steps.
  Shape latest_sphere_{0};
};

}  // namespace ewald::grid
