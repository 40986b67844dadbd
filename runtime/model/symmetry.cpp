#include "runtime/model/symmetry.hpp"

#include <gemmi/symmetry.hpp>
#include <gemmi/twin.hpp>

#include <algorithm>
#include <map>
#include <mutex>

#include "codelets/core/error.hpp"
#include "runtime/model/lattice.hpp"

namespace ewald::model {
namespace {

Mat3 to_matrix(const gemmi::Op::Rot& rot) {
  const Mat3 scaled = from_rows(to_vector(rot[0]), to_vector(rot[1]), to_vector(rot[2]));
  Mat3 matrix;
  for (int i = 0; i < 3; ++i) {
    const Vec3 row = scaled.row[i];
    matrix.row[i] = {row.x / gemmi::Op::DEN, row.y / gemmi::Op::DEN, row.z / gemmi::Op::DEN};
  }
  return matrix;
}

Mat3 proper(const Mat3& matrix) { return determinant(matrix) < 0 ? -1.0 * matrix : matrix; }

/// Takes P2(1), P2_1, P2~1~, P2₁, P1̄, P−1, quotes, "No. 19" and "P 21 21 21 (19)".
std::string plain_symbol(std::string_view name) {
  std::string plain(name);
  const auto replace = [&](const std::string& from, const std::string& to) {
    for (std::size_t at = 0; (at = plain.find(from)) != std::string::npos;) plain.replace(at, from.size(), to);
  };
  for (char digit = 1; digit <= 5; ++digit)
    replace({'\xE2', '\x82', static_cast<char>(0x80 + digit)}, std::to_string(digit));
  for (const char* digit : {"1", "3", "4", "6"}) {
    for (const char* bar : {"\u0304", "\u0305", "bar"}) replace(std::string(digit) + bar, std::string("-") + digit);
  }
  replace("\u2212", "-");
  replace("\u00A0", " ");
  for (const char* word : {"No.", "no.", "#"}) replace(word, "");
  if (const std::size_t at = plain.rfind(" ("); at != std::string::npos && plain.find('(') > at) plain.resize(at);
  std::erase_if(plain, [](char c) { return std::string_view("()_~{}'\"").find(c) != std::string_view::npos; });
  return plain.erase(0, plain.find_first_not_of(' '));
}

/// gemmi writes out of bounds for a screw that lies along none of x, y and z. Only the first rotation may leave its
/// axis out, and has z then.
void check_screw_axes(std::string_view hall) {
  constexpr auto none = std::string_view::npos;
  hall = hall.substr(0, hall.find('('));
  for (std::size_t at = 0, rotations = 0; (at = hall.find_first_of("0123456789", at)) != none; ++rotations) {
    const std::string_view rest = hall.substr(at + 1, hall.find_first_of(" \t_", at) - at - 1);
    const bool has_axis = rest.find_first_of("xyz") != none || (rotations == 0 && rest.find_first_of("'\"*") == none);
    if (rest.find_first_of("12345") != none && !has_axis) throw InputError("a screw has no axis");
    at += 1 + rest.size();
  }
}

UnitCell of_metric(const Mat3& g) {
  const double a = std::sqrt(g.row[0].x), b = std::sqrt(g.row[1].y), c = std::sqrt(g.row[2].z);
  const auto angle = [](double cosine) { return std::acos(cosine) / degree; };
  return {a, b, c, angle(g.row[1].z / (b * c)), angle(g.row[0].z / (a * c)), angle(g.row[0].y / (a * b))};
}

}  // namespace

UnitCell UnitCell::of_axes(const Mat3& axes) { return of_metric(axes * transposed(axes)); }

Mat3 UnitCell::axes() const {
  const auto cosine = [](double angle) { return angle == 90 ? 0 : std::cos(angle * degree); };
  const double sin_gamma = std::sin(gamma * degree);
  const double x = cosine(beta), y = (cosine(alpha) - x * cosine(gamma)) / sin_gamma;
  return from_rows({a, 0, 0}, {b * cosine(gamma), b * sin_gamma, 0}, c * Vec3{x, y, std::sqrt(1 - x * x - y * y)});
}

void UnitCell::validate() const {
  for (const double side : {a, b, c}) {
    if (!(side >= 1 && side <= 5000)) throw InputError("cell lengths must lie between 1 and 5000 Å");
  }
  for (const double angle : {alpha, beta, gamma}) {
    if (!(angle >= 5 && angle <= 175)) throw InputError("cell angles must lie between 5 and 175 degrees");
  }
  if (!(determinant(axes()) > 1e-3 * a * b * c)) throw InputError("the cell's angles enclose no volume");
}

void check_operation_count(std::size_t listed) {
  if (listed > 192)
    throw InputError("it lists " + std::to_string(listed) + " symmetry operations, but no group has over 192");
}

struct SpaceGroup::Tables {
  explicit Tables(const gemmi::SpaceGroup& entry) : group(entry), operations(entry.operations()), asu(&entry) {
    for (const gemmi::Op& op : operations.sym_ops) {
      const Mat3 rotation = proper(point_group.emplace_back(to_matrix(op.rot)));
      if (std::find(rotations.begin(), rotations.end(), rotation) == rotations.end()) rotations.push_back(rotation);
    }
  }

  /// A list of experiments names one group many thousand times.
  static std::shared_ptr<const Tables> of(const gemmi::SpaceGroup& entry) {
    static std::mutex mutex;
    static std::map<const gemmi::SpaceGroup*, std::shared_ptr<const Tables>> known;
    const std::scoped_lock lock(mutex);
    auto& tables = known[&entry];
    if (!tables) tables = std::make_shared<const Tables>(entry);
    return tables;
  }

  const gemmi::SpaceGroup& group;
  gemmi::GroupOps operations;
  gemmi::ReciprocalAsu asu;
  std::vector<Mat3> point_group, rotations;
};

SpaceGroup::SpaceGroup() : tables_(Tables::of(gemmi::get_spacegroup_p1())) {}

SpaceGroup SpaceGroup::from_name(std::string_view name, const UnitCell& cell) {
  const std::string plain = plain_symbol(name.substr(0, 60));
  const bool is_number = plain.find_first_not_of("0123456789") == std::string::npos;
  const gemmi::SpaceGroup* group = nullptr;
  if (!is_number || (plain.size() <= 3 && std::atoi(plain.c_str()) > 0))
    group = gemmi::find_spacegroup_by_name(plain, cell.alpha, cell.gamma);
  if (group != nullptr && is_number) group = gemmi::find_spacegroup_by_name(group->hm, cell.alpha, cell.gamma);
  if (group == nullptr) {
    throw InputError("unknown space group '" + std::string(name) + "'; give a symbol such as P212121, or a number");
  }
  return SpaceGroup(Tables::of(*group));
}

SpaceGroup SpaceGroup::from_hall(std::string_view symbol) {
  const gemmi::SpaceGroup* group = nullptr;
  try {
    check_screw_axes(symbol);
    group = gemmi::find_spacegroup_by_ops(gemmi::symops_from_hall(std::string(symbol).c_str()));
  } catch (const std::exception& error) {
    throw InputError("'" + std::string(symbol) + "' is no Hall symbol: " + error.what());
  }
  if (group == nullptr) {
    throw InputError("the Hall symbol '" + std::string(symbol) + "' is not a tabulated setting; reindex to one");
  }
  return SpaceGroup(Tables::of(*group));
}

std::string SpaceGroup::name() const { return tables_->group.xhm(); }
std::string SpaceGroup::hall() const { return tables_->group.hall; }
int SpaceGroup::number() const { return tables_->group.number; }
char SpaceGroup::centring() const { return tables_->group.centring_type(); }
const std::vector<Mat3>& SpaceGroup::rotations() const { return tables_->rotations; }
const std::vector<Mat3>& SpaceGroup::point_group() const { return tables_->point_group; }
bool SpaceGroup::is_absent(const Miller& hkl) const { return tables_->operations.is_systematically_absent(hkl); }
bool SpaceGroup::is_centric(const Miller& hkl) const { return tables_->operations.is_reflection_centric(hkl); }
bool SpaceGroup::is_in_asymmetric_unit(const Miller& hkl) const { return tables_->asu.is_in(hkl); }

SpaceGroup::Reduced SpaceGroup::reduce(const Miller& hkl) const {
  const auto [reduced, isym] = tables_->asu.to_asu(hkl, tables_->operations);
  return {reduced, isym};
}

Mat3 SpaceGroup::to_primitive() const { return proper(transposed(to_matrix(gemmi::centred_to_primitive(centring())))); }

UnitCell SpaceGroup::symmetrized(const UnitCell& cell) const {
  const Mat3 metric = cell.axes() * transposed(cell.axes());
  Mat3 sum = zero_matrix;
  for (const Mat3& rotation : rotations()) sum = sum + transposed(rotation) * metric * rotation;
  UnitCell result = of_metric((1.0 / static_cast<double>(rotations().size())) * sum);
  for (double* angle : {&result.alpha, &result.beta, &result.gamma}) {
    if (std::abs(*angle - std::round(*angle)) < 1e-9) *angle = std::round(*angle);
  }
  return result;
}

void SpaceGroup::require_compatible(const UnitCell& cell) const {
  cell.validate();
  const UnitCell exact = symmetrized(cell);
  const double lengths =
      std::max({std::abs(exact.a / cell.a - 1), std::abs(exact.b / cell.b - 1), std::abs(exact.c / cell.c - 1)});
  const double angles = std::max(
      {std::abs(exact.alpha - cell.alpha), std::abs(exact.beta - cell.beta), std::abs(exact.gamma - cell.gamma)});
  constexpr double max_relative_length_error = 0.01, max_angle_error_deg = 1;
  if (lengths > max_relative_length_error || angles > max_angle_error_deg) {
    throw InputError("the cell is not " + std::string(tables_->group.crystal_system_str()) + " in the setting of " +
                     name());
  }
}

std::vector<Mat3> SpaceGroup::alternative_indexings(const UnitCell& cell, double obliquity) const {
  const gemmi::UnitCell theirs(cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma);
  std::vector<Mat3> alternatives, covered = rotations();
  for (const gemmi::Op& op : gemmi::find_lattice_symmetry(theirs, centring(), obliquity).sym_ops) {
    const Mat3 change = proper(to_matrix(op.rot));
    const auto is_same = [&](const Mat3& other) { return dot(change - other, change - other) < 1e-12; };
    if (std::any_of(covered.begin(), covered.end(), is_same)) continue;
    alternatives.push_back(change);
    for (const Mat3& rotation : rotations()) covered.push_back(change * rotation);
  }
  return alternatives;
}

Mat3 to_niggli(const UnitCell& primitive) {
  const auto [a, b, c, alpha, beta, gamma] = primitive;
  gemmi::GruberVector metric(gemmi::UnitCell(a, b, c, alpha, beta, gamma), 'P', true);
  metric.niggli_reduce(1e-7 * metric.A, 1000);
  return proper(transposed(to_matrix(metric.change_of_basis->rot)));
}

std::vector<std::pair<Mat3, double>> twofold_rotations(const UnitCell& reduced, double max_obliquity) {
  const auto [a, b, c, alpha, beta, gamma] = reduced;
  std::vector<std::pair<Mat3, double>> rotations;
  for (const auto& [op, obliquity] : gemmi::find_lattice_2fold_ops({a, b, c, alpha, beta, gamma}, max_obliquity))
    rotations.emplace_back(to_matrix(op.rot), obliquity);
  return rotations;
}

}  // namespace ewald::model
