#include "runtime/bragg/symmetry/bravais.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>

#include "runtime/model/lattice.hpp"

namespace ewald::bragg {
namespace {

/// They act on columns of whole coordinates in the reduced cell.
using Rotations = std::vector<Mat3>;

/// Nothing if the generators make more rotations than any lattice has.
std::optional<Rotations> group_of(const Rotations& generators) {
  constexpr std::size_t max_order = 24;
  Rotations group{Mat3{}};
  for (std::size_t i = 0; i < group.size(); ++i) {
    for (const Mat3& generator : generators) {
      if (const Mat3 product = group[i] * generator; std::ranges::count(group, product) == 0) group.push_back(product);
    }
    if (group.size() > max_order) return {};
  }
  return group;
}

/// Chooses conventional axes, in the coordinates of the reduced cell.
class ConventionalAxes {
 public:
  explicit ConventionalAxes(const Mat3& reduced) : reduced_(reduced) {
    constexpr int reach = 3;
    for (int i = -reach; i <= reach; ++i) {
      for (int j = -reach; j <= reach; ++j) {
        for (int k = -reach; k <= reach; ++k) {
          if (i != 0 || j != 0 || k != 0) vectors_.push_back({1.0 * i, 1.0 * j, 1.0 * k});
        }
      }
    }
    std::ranges::stable_sort(vectors_, {}, [this](Vec3 vector) { return size_of(vector); });
  }

  /// With the letter of the crystal family.
  std::pair<char, Mat3> of(const Rotations& group) const {
    switch (group.size()) {
      case 1: return {'a', Mat3{}};
      case 2: return {'m', monoclinic(group[1])};
      case 4: return {'o', orthorhombic(axes_of(group, twofold))};
      case 8: return {'t', about_main_axis(*std::ranges::find(group, fourfold, trace))};
      case 24: return {'c', right_handed(axes_of(group, fourfold))};
      default: return {'h', obverse(about_main_axis(*std::ranges::find(group, threefold, trace)))};
    }
  }

  /// Whether the point with these coordinates in the cell is on the lattice.
  static bool has_point(const Mat3& cell, Vec3 at) { return length(at * cell - rounded(at * cell)) < 1e-6; }

 private:
  static constexpr double twofold = -1, threefold = 0, fourfold = 1;  // Traces.
  static double trace(const Mat3& rotation) { return dot(rotation, Mat3{}); }

  double size_of(Vec3 vector) const { return length(vector * reduced_); }
  /// 0 if there is none.
  Vec3 shortest(const std::function<bool(Vec3)>& is_wanted) const {
    const auto found = std::ranges::find_if(vectors_, is_wanted);
    return found == vectors_.end() ? Vec3{} : *found;
  }
  Vec3 axis_of(const Mat3& rotation) const {
    return shortest([&](Vec3 vector) { return rotation * vector == vector; });
  }

  static Mat3 right_handed(Mat3 cell) {
    if (determinant(cell) < 0) cell.row[2] = -cell.row[2];
    return cell;
  }

  /// The three axes of the rotations with this trace, the shortest first.
  Mat3 axes_of(const Rotations& group, double kind) const {
    std::vector<Vec3> axes;
    for (const Mat3& rotation : group) {
      if (trace(rotation) == kind && std::ranges::count(axes, axis_of(rotation)) == 0)
        axes.push_back(axis_of(rotation));
    }
    axes.resize(3);
    std::ranges::stable_sort(axes, {}, [this](Vec3 vector) { return size_of(vector); });
    return from_rows(axes[0], axes[1], axes[2]);
  }

  Mat3 monoclinic(const Mat3& rotation) const {
    const Vec3 b = axis_of(rotation);
    const auto is_across = [&](Vec3 vector) { return rotation * vector == -vector; };
    const Vec3 centring = shortest([&](Vec3 a) { return is_across(a) && rounded((a + b) / 2) == (a + b) / 2; });
    const bool is_centred = centring != Vec3{};
    const Vec3 a = is_centred ? centring : shortest(is_across);
    const Vec3 c = shortest([&](Vec3 vector) {
      return is_across(vector) && std::abs(dot(a, cross(b, vector))) == (is_centred ? 2 : 1) &&
             dot(a * reduced_, vector * reduced_) <= 0;
    });
    return from_rows(a, dot(a, cross(b, c)) < 0 ? -b : b, c);
  }

  /// A single centred face is C.
  static Mat3 orthorhombic(const Mat3& sorted) {
    const auto& [a, b, c] = sorted.row;
    for (const Mat3& cell : {sorted, from_rows(a, c, b), from_rows(b, c, a)}) {
      if (has_point(cell, {0.5, 0.5, 0})) return right_handed(cell);
    }
    return right_handed(sorted);
  }

  Mat3 about_main_axis(const Mat3& rotation) const {
    const Mat3 twice = rotation * rotation;
    const Mat3 along = trace(rotation) == fourfold ? Mat3{} + twice : Mat3{} + rotation + twice;
    const Vec3 a = shortest([&](Vec3 vector) { return along * vector == Vec3{}; });
    return right_handed(from_rows(a, rotation * a, axis_of(rotation)));
  }

  static Mat3 obverse(const Mat3& cell) {
    const bool is_reverse = has_point(cell, {1.0 / 3, 2.0 / 3, 1.0 / 3});
    return is_reverse ? from_rows(-cell.row[0], -cell.row[1], cell.row[2]) : cell;
  }

  Mat3 reduced_;
  std::vector<Vec3> vectors_;  // The shortest first.
};

char centring_of(const Mat3& cell) {
  switch (std::lround(determinant(cell))) {
    case 1: return 'P';
    case 2: return ConventionalAxes::has_point(cell, {0.5, 0.5, 0}) ? 'C' : 'I';
    case 3: return 'R';
    case 4: return 'F';
    default: return '?';
  }
}

}  // namespace

std::vector<BravaisLattice> bravais_lattices(const Mat3& axes, double max_obliquity) {
  static const std::map<std::string, const char*> groups{
      {"aP", "P 1"},     {"mP", "P 1 2 1"}, {"mC", "C 1 2 1"}, {"oP", "P 2 2 2"}, {"oC", "C 2 2 2"},
      {"oI", "I 2 2 2"}, {"oF", "F 2 2 2"}, {"tP", "P 4 2 2"}, {"tI", "I 4 2 2"}, {"hR", "R 3 2"},
      {"hP", "P 6 2 2"}, {"cP", "P 4 3 2"}, {"cI", "I 4 3 2"}, {"cF", "F 4 3 2"}};
  const Mat3 to_reduced = model::to_niggli(model::UnitCell::of_axes(axes)), reduced = to_reduced * axes;
  const ConventionalAxes conventional(reduced);
  std::vector<std::pair<Mat3, double>> twofolds =
      model::twofold_rotations(model::UnitCell::of_axes(reduced), max_obliquity);
  twofolds.emplace_back(Mat3{}, 0);

  std::vector<BravaisLattice> lattices;
  std::vector<std::vector<bool>> seen;  // Which twofolds each group has.
  const auto add = [&](const Rotations& generators) {
    const std::optional<Rotations> group = group_of(generators);
    if (!group) return;
    std::vector<bool> members;
    double obliquity = 0;
    for (const auto& [rotation, own] : twofolds) {
      members.push_back(std::ranges::count(*group, rotation) > 0);
      if (members.back()) obliquity = std::max(obliquity, own);
    }
    const auto is_own_inverse = [](const Mat3& rotation) { return rotation * rotation == Mat3{}; };
    if (std::ranges::count(members, true) < std::ranges::count_if(*group, is_own_inverse)) return;
    if (std::ranges::count(seen, members) > 0) return;
    seen.push_back(members);
    const auto [family, cell] = conventional.of(*group);
    const auto name = groups.find({family, centring_of(cell)});
    if (name == groups.end()) return;
    const model::SpaceGroup space_group = model::SpaceGroup::from_name(name->second);
    if (space_group.rotations().size() == group->size())  // Otherwise it is a part of a hexagonal lattice's symmetry.
      lattices.push_back({name->first, space_group, cell * to_reduced, obliquity});
  };
  // Three twofolds generate any lattice's rotations.
  for (std::size_t k = 0; k < twofolds.size(); ++k) {
    for (std::size_t j = 0; j <= k; ++j) {
      for (std::size_t i = 0; i <= j; ++i) add({twofolds[k].first, twofolds[j].first, twofolds[i].first});
    }
  }
  std::ranges::stable_sort(lattices, std::greater{}, [](const BravaisLattice& lattice) {
    return std::pair(lattice.group.rotations().size(), -lattice.obliquity);
  });
  return lattices;
}

model::UnitCell niggli_cell(const model::UnitCell& cell, const model::SpaceGroup& group) {
  const Mat3 primitive = group.to_primitive() * cell.axes();
  return model::UnitCell::of_axes(model::to_niggli(model::UnitCell::of_axes(primitive)) * primitive);
}

}  // namespace ewald::bragg
