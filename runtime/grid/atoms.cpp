#include "runtime/grid/atoms.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "codelets/core/fft_length.hpp"
#include "codelets/grid/pairs.hpp"
#include "runtime/grid/basis_tables.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/grid/neighbours.hpp"
#include "runtime/grid/refuse.hpp"

namespace ewald::grid {
namespace {

constexpr double level_ratio = 3;
/// A grid gives a product's integral to about 6 exp(−cutoff / sharpness), which below this ratio is worse than 0.5 %.
constexpr double min_relative_cutoff = 7;
constexpr double max_tasks = 5e8;
constexpr double max_axis_points = 1 << 20;
constexpr double farthest = 1e6;

/// One exponent of one set. Each of its functions is at most bound(r) exp(−exponent r²).
struct Envelope {
  int set, index;
  double exponent;
  std::vector<double> heights;  // By degree.

  double bound(double r) const {
    double value = 0;
    for (std::size_t degree = heights.size(); degree-- > 0;) value = value * r + heights[degree];
    return value;
  }
};

std::vector<Envelope> envelopes_of(const BasisSet& basis, std::size_t kind) {
  std::vector<Envelope> envelopes;
  for (int set = 0; set < std::ssize(basis.lmax); ++set) {
    const int monomials = monomial_count(basis.lmax[set]);
    for (int index = 0; index < basis.npgf[set]; ++index) {
      Envelope envelope{set, index, basis.zet[set * basis.maxpgf + index], std::vector<double>(basis.lmax[set] + 1)};
      if (!(envelope.exponent > 0))
        refuse("kind {} has the exponent {}, but it must be positive", kind, envelope.exponent);
      for (int function = 0; function < basis.nsgf_set[set]; ++function) {
        const double* const row =
            &basis.sphi[std::size_t(basis.first_sgf[set] + function) * basis.maxco + index * monomials];
        for (int degree = basis.lmin[set]; degree <= basis.lmax[set]; ++degree) {
          double height = 0;
          for (int m = monomial_count(degree - 1); m < monomial_count(degree); ++m) height += std::abs(row[m]);
          envelope.heights[degree] = std::max(envelope.heights[degree], height);
        }
      }
      if (envelope.bound(1) > 0) envelopes.push_back(std::move(envelope));
    }
  }
  return envelopes;
}

/// Where factor(r) exp(−exponent r²) falls below 1 for good, or 0 if it never exceeds 1. The factor rises with r, so
/// each step from far outside stays outside.
double extent_of(double exponent, const auto& factor) {
  constexpr int steps = 4;
  double r = 40 / std::sqrt(exponent);
  for (int step = 0; step < steps; ++step) {
    const double value = factor(r);
    if (value <= 1) return 0;
    r = std::sqrt(std::log(value) / exponent);
  }
  return r;
}

/// The products of two primitives.
class Product {
 public:
  Product(const Envelope& a, const Envelope& b, double precision)
      : a_(a),
        b_(b),
        exponent_(a.exponent + b.exponent),
        share_(b.exponent / exponent_),
        degree_(static_cast<double>(a.heights.size() + b.heights.size() - 2)),
        precision_(precision / std::max(1.0, std::pow(pi / exponent_, 1.5))) {}  // A wide one's tails add up to more.

  /// The exponent of the plain Gaussian whose Fourier transform reaches as far.
  double sharpness() const { return exponent_ * (1 + degree_ / 10); }

  /// For centres at this distance.
  double radius(double distance) const {
    const double damping = std::exp(-a_.exponent * share_ * distance * distance);
    return extent_of(exponent_, [&](double r) { return damping * polynomial(r, distance); });
  }

  /// The distance beyond which it is negligible. Past r = √(degree / 2 exponent), the product only falls.
  double range() const {
    const double peak = std::sqrt(degree_ / (2 * exponent_));
    return extent_of(a_.exponent * share_, [&](double distance) { return polynomial(peak, distance); });
  }

 private:
  double polynomial(double r, double distance) const {
    return a_.bound(r + share_ * distance) * b_.bound(r + (1 - share_) * distance) / precision_;
  }

  const Envelope& a_;
  const Envelope& b_;
  double exponent_, share_, degree_, precision_;
};

void check_within(const char* name, double value, double least, double most) {
  if (!(value >= least && value <= most)) refuse("{} is {}, but must be from {:g} to {:g}", name, value, least, most);
}

void check_positions(std::span<const double> positions, std::size_t atoms) {
  if (positions.size() != 3 * atoms) refuse("positions has {} values, but there are {} atoms", positions.size(), atoms);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (std::abs(positions[i]) <= farthest) continue;
    refuse("positions[{}][{}] is {}, but must be within {:g} of 0", i / 3, i % 3, positions[i], farthest);
  }
}

void check(const System& system, const Multigrid& multigrid) {
  check_within("cutoff", multigrid.cutoff, 1e-3, 1e9);
  check_within("levels", multigrid.levels, 1, max_levels);
  check_within("relative_cutoff", multigrid.relative_cutoff, min_relative_cutoff, 1e9);
  check_within("precision", multigrid.precision, 1e-30, 1e-2);
  const auto& [a, b, c] = system.cell.row;
  for (const Vec3& axis : system.cell.row)
    check_within("the length of an axis of the cell", length(axis), 1e-3, farthest);
  if (std::abs(determinant(system.cell)) < 1e-3 * length(a) * length(b) * length(c)) {
    refuse("the axes of the cell lie almost in one plane");
  }
  check_positions(system.positions, system.kinds.size());
  for (std::size_t atom = 0; atom < system.kinds.size(); ++atom) {
    if (system.kinds[atom] >= 0 && system.kinds[atom] < std::ssize(system.basis_sets)) continue;
    refuse("atom {} has the kind {}, but there are {} basis sets", atom, system.kinds[atom], system.basis_sets.size());
  }
  const BasisTables checked(system.basis_sets);
}

Level level_of(const Mat3& cell, double cutoff) {
  Level level;
  Mat3 steps;
  for (int i = 0; i < 3; ++i) {
    const double points = std::sqrt(cutoff) * length(cell.row[i]) / pi;
    if (points > max_axis_points)
      refuse("the cutoff needs {:g} points along an axis, but the limit is {}", points, max_axis_points);
    level.npts_global[i] = level.npts_local[i] = fast_length(points);
    steps.row[i] = cell.row[i] / level.npts_global[i];
  }
  const Mat3 dual = inverse(steps);
  for (int i = 0; i < 3; ++i) {
    level.dh[i] = {steps.row[i].x, steps.row[i].y, steps.row[i].z};
    level.dh_inv[i] = {dual.row[i].x, dual.row[i].y, dual.row[i].z};
  }
  return level;
}

bool is_orthorhombic(const Mat3& cell) {
  const auto& [a, b, c] = cell.row;
  return a.x > 0 && b.y > 0 && c.z > 0 && cell == from_rows({a.x, 0, 0}, {0, b.y, 0}, {0, 0, c.z});
}

class ListBuilder {
 public:
  ListBuilder(const System& system, const Multigrid& multigrid)
      : system_(system), multigrid_(multigrid), tasks_(multigrid.levels) {
    data_ = {is_orthorhombic(system.cell), system.positions, system.kinds, system.basis_sets};
    for (int level = 0; level < multigrid.levels; ++level)
      data_.levels.push_back(level_of(system.cell, cutoff_of(level)));
    validate_outline(data_.problem());
    for (const BasisSet& basis : system.basis_sets) envelopes_.push_back(envelopes_of(basis, envelopes_.size()));
    list_products();
  }

  ProblemData build() && {
    const Neighbours neighbours(system_, range_);
    for (int atom = 0; atom < std::ssize(system_.kinds); ++atom) {
      int partner = -1;
      for (const Neighbour& other : neighbours.from(atom)) {
        const std::size_t before = count_;
        const int block = static_cast<int>(data_.block_offsets.size()) - (other.atom == partner ? 1 : 0);
        add_tasks(atom, other, block);
        if (count_ > before && std::exchange(partner, other.atom) != other.atom) add_block(atom, other.atom);
      }
    }
    fill_columns();
    return std::move(data_);
  }

 private:
  struct Candidate {
    const Envelope *a, *b;
    int level;
    double range;
  };
  struct Task {
    const Candidate* product;
    int block, iatom, jatom;
    double radius;
    Vec3 rab;
  };

  double cutoff_of(int level) const { return multigrid_.cutoff / std::pow(level_ratio, level); }

  /// For each pair of the kinds that occur, by falling range.
  void list_products() {
    const std::size_t kinds = envelopes_.size();
    std::vector<double> atoms(kinds);
    for (const int kind : system_.kinds) ++atoms[kind];
    double expected_tasks = 0;
    candidates_.resize(kinds * kinds);
    for (std::size_t pair = 0; pair < candidates_.size(); ++pair) {
      const double pairs = atoms[pair / kinds] * atoms[pair % kinds] / 2;
      if (pairs == 0) continue;
      for (const Envelope& a : envelopes_[pair / kinds]) {
        if (const double least = min_relative_cutoff * Product(a, a, 1).sharpness(); multigrid_.cutoff < least) {
          refuse("the exponent {} of kind {} needs a cutoff of at least {:.0f} Ry, but that is {}", a.exponent,
                 pair / kinds, std::ceil(least), multigrid_.cutoff);
        }
        for (const Envelope& b : envelopes_[pair % kinds]) {
          const Product product(a, b, multigrid_.precision);
          int level = multigrid_.levels - 1;
          while (level > 0 && cutoff_of(level) < multigrid_.relative_cutoff * product.sharpness()) --level;
          const double range = product.range();
          candidates_[pair].push_back({&a, &b, level, range});
          range_ = std::max(range_, range);
          const double images = 4 * pi / 3 * range * range * range / std::abs(determinant(system_.cell));
          expected_tasks += pairs * (system_.periodic ? images : std::min(images, 1.0));
        }
      }
      std::ranges::stable_sort(candidates_[pair], std::greater(), &Candidate::range);
    }
    if (expected_tasks > max_tasks)
      refuse("there would be about {:.2g} tasks, but the limit is {:g}", expected_tasks, max_tasks);
  }

  void add_tasks(int atom, const Neighbour& other, int block) {
    const double distance = length(other.offset);
    for (const Candidate& one : candidates_[system_.kinds[atom] * envelopes_.size() + system_.kinds[other.atom]]) {
      if (one.range < distance) break;
      const double radius = Product(*one.a, *one.b, multigrid_.precision).radius(distance);
      if (radius == 0) continue;
      tasks_[one.level].push_back({&one, block, atom, other.atom, radius, other.offset});
      if (static_cast<double>(++count_) > max_tasks)
        refuse("there are more than {:g} tasks, which is the limit", max_tasks);
    }
  }

  void add_block(int iatom, int jatom) {
    if (data_.matrix_size > std::numeric_limits<int>::max()) refuse("the matrix has more than 2³¹ elements");
    data_.block_offsets.push_back(static_cast<int>(data_.matrix_size));
    data_.matrix_size +=
        std::size_t(system_.basis_sets[system_.kinds[iatom]].nsgf) * system_.basis_sets[system_.kinds[jatom]].nsgf;
  }

  /// In the order of the levels, from which a TaskList is made fastest.
  void fill_columns() {
    for (std::vector<int>* column :
         {&data_.level, &data_.block, &data_.iatom, &data_.iset, &data_.ipgf, &data_.jatom, &data_.jset, &data_.jpgf}) {
      column->reserve(count_);
    }
    data_.radius.reserve(count_);
    data_.rab.reserve(3 * count_);
    data_.border_mask.resize(count_);
    for (std::vector<Task>& of_level : tasks_) {
      for (const Task& task : std::exchange(of_level, {})) {
        data_.level.push_back(task.product->level);
        data_.block.push_back(task.block);
        data_.iatom.push_back(task.iatom);
        data_.iset.push_back(task.product->a->set);
        data_.ipgf.push_back(task.product->a->index);
        data_.jatom.push_back(task.jatom);
        data_.jset.push_back(task.product->b->set);
        data_.jpgf.push_back(task.product->b->index);
        data_.radius.push_back(task.radius);
        data_.rab.insert(data_.rab.end(), {task.rab.x, task.rab.y, task.rab.z});
      }
    }
  }

  const System& system_;
  const Multigrid& multigrid_;
  ProblemData data_;
  std::vector<std::vector<Envelope>> envelopes_;    // By kind.
  std::vector<std::vector<Candidate>> candidates_;  // [kind][kind]
  double range_ = 0;
  std::vector<std::vector<Task>> tasks_;  // By level.
  std::size_t count_ = 0;
};

}  // namespace

ProblemData make_problem(const System& system, const Multigrid& multigrid) {
  check(system, multigrid);
  return ListBuilder(system, multigrid).build();
}

void move_atoms(ProblemData& data, std::span<const double> positions) {
  check_positions(positions, data.kinds.size());
  const auto move_of = [&](std::size_t atom, int axis) {
    return positions[3 * atom + axis] - data.positions[3 * atom + axis];
  };
  for (std::size_t task = 0; task < data.iatom.size(); ++task) {
    for (int axis = 0; axis < 3; ++axis) {
      data.rab[3 * task + axis] += move_of(data.jatom[task], axis) - move_of(data.iatom[task], axis);
    }
  }
  data.positions.assign(positions.begin(), positions.end());
}

MatrixLayout::MatrixLayout(const Problem& problem) {
  const int base = problem.index_base;
  std::vector<std::int64_t> first_function{0};
  for (const int kind : problem.kinds) first_function.push_back(functions += problem.basis_sets[kind - base].nsgf);
  const auto grow = [&](std::size_t size) {
    if (size <= weights.size()) return;
    rows.resize(size);
    columns.resize(size);
    weights.resize(size);
  };
  grow(problem.matrix_size.value_or(0));
  std::vector<bool> is_done(problem.block_offsets.size());
  for (std::size_t task = 0; task < problem.tasks.block.size(); ++task) {
    const int block = problem.tasks.block[task] - base;
    if (is_done[block]) continue;
    is_done[block] = true;
    const auto [low, high] = std::minmax({problem.tasks.iatom[task] - base, problem.tasks.jatom[task] - base});
    const double weight = low == high ? 1 : 2;
    std::size_t slot = problem.block_offsets[block];
    grow(slot + (first_function[low + 1] - first_function[low]) * (first_function[high + 1] - first_function[high]));
    for (std::int64_t column = first_function[high]; column < first_function[high + 1]; ++column) {
      for (std::int64_t row = first_function[low]; row < first_function[low + 1]; ++row, ++slot) {
        if (weights[slot] != 0 && (rows[slot] != row || columns[slot] != column)) {
          refuse("block {} shares element {} with a block in which that stands for other functions", block, slot);
        }
        rows[slot] = row;
        columns[slot] = column;
        weights[slot] = weight;
      }
    }
  }
}

}  // namespace ewald::grid
