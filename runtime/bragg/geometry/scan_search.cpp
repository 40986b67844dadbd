#include "runtime/bragg/geometry/scan_search.hpp"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>

#include "runtime/bragg/geometry/header_search.hpp"
#include "runtime/bragg/geometry_tables.hpp"

namespace ewald::bragg {
namespace {

constexpr std::size_t min_spots = 20, spots_of_still = 100, max_fitted_spots = 1000;
/// From whole indices. 3 % of all points lie within it.
constexpr double index_tolerance = 0.2;
constexpr double min_indexed_share = 0.3;
/// A crystal that varies along the scan takes up smaller errors, and a thin wedge does not show them.
constexpr double min_step_change = 0.05, min_range_change_deg = 0.5, min_axis_change = 3 * degree;
/// Few spots on a thin wedge leave the axis this far off.
constexpr double max_axis_error = 30 * degree;

struct Sighting {
  Vec3 q;         // In the laboratory.
  double frames;  // From the still.
};

/// A lattice that turns steadily.
struct Motion {
  Mat3 axes;  // Of the primitive cell, at the still.
  Vec3 turn;  // In a frame, as a rotation vector.

  Vec3 at_still(const Sighting& spot) const { return rotation(-spot.frames * turn) * spot.q; }
  double index_error(Vec3 q) const { return length(axes * q - rounded(axes * q)); }
};

/// One Gauss-Newton step for the orientation, the turn and the cell's scale, with Tukey's biweight. Residuals count as
/// angles, so that spots near the beam, which are indexed first, have their say.
void improve(Motion& motion, std::span<const Sighting> spots) {
  constexpr int unknowns = 7;
  constexpr double damping = 1e-2;  // The spots of one frame leave the turn open.
  using Vector = Eigen::Matrix<double, unknowns, 1>;
  using Matrix = Eigen::Matrix<double, unknowns, unknowns>;
  Matrix normal = damping * Matrix::Identity();
  Vector gradient = Vector::Zero();
  const Mat3 reciprocal = inverse(motion.axes), basis;
  for (std::size_t i = 0; i < spots.size(); i += spots.size() / max_fitted_spots + 1) {
    const Vec3 q = motion.at_still(spots[i]), hkl = rounded(motion.axes * q), residual = q - reciprocal * hkl;
    const double error = motion.index_error(q) / index_tolerance;
    if (!(error < 1) || hkl == Vec3{}) continue;
    const double weight = std::pow(1 - error * error, 2) / dot(q, q);
    // A change of a turn acts about the axes as they stand half way through it.
    const Mat3 half_way = rotation(-spots[i].frames / 2 * motion.turn);
    for (int component = 0; component < 3; ++component) {
      const Vec3 tilt = cross(q, basis.row[component]), spin = spots[i].frames * (tilt * half_way);
      const Vector slope{tilt.x, tilt.y, tilt.z, spin.x, spin.y, spin.z, q[component]};
      normal += weight * slope * slope.transpose();
      gradient += weight * residual[component] * slope;
    }
  }
  const Vector step = normal.llt().solve(gradient);
  motion.axes = (1 - step[6]) * motion.axes * rotation(-Vec3{step[0], step[1], step[2]});
  motion.turn = motion.turn + Vec3{step[3], step[4], step[5]};
}

/// The turn in a frame, if the lattice of the spots around this place of the scan indexes enough of all.
std::optional<Vec3> follow_from(double z, Engine& engine, const KnownCell& known, const model::Experiment& header,
                                std::vector<Chain> chains) {
  std::ranges::stable_sort(chains, {}, [z](const Chain& chain) { return std::abs(chain.z - z); });
  const BeamGeometry beam = to_geometry(header.beam);
  const std::vector<PanelGeometry> panels = to_geometry(*header.detector, header.beam);
  const auto q_of = [&](const Chain& chain) { return to_reciprocal(beam, panels[chain.panel], {chain.x, chain.y}); };
  std::vector<Sighting> spots;
  spots.reserve(chains.size());
  for (const Chain& chain : chains) spots.push_back({q_of(chain), chain.z - z});

  std::size_t count = std::min(spots_of_still, spots.size());
  while (count < spots.size() && std::abs(spots[count].frames) < 0.5) ++count;
  std::vector<Vec3> still;
  for (const Chain& chain : strongest_spots(header, std::span(chains).first(count), Index::search_spots))
    still.push_back(q_of(chain));
  const IndexTarget target = to_target(known);
  Motion motion{target.primitive * transposed(search_turn(engine, target, still)), {}};
  constexpr int steps_in_round = 8;
  for (;; count = std::min(count + count / 2 + 1, spots.size())) {
    for (int step = 0; step < steps_in_round; ++step) improve(motion, std::span(spots).first(count));
    if (count == spots.size()) break;
  }
  const auto indexed = std::ranges::count_if(
      spots, [&](const Sighting& spot) { return motion.index_error(motion.at_still(spot)) < index_tolerance; });
  return indexed >= min_indexed_share * spots.size() ? std::optional(motion.turn) : std::nullopt;
}

/// People choose round steps.
double rounded_step(double step) {
  constexpr double precision = 0.005;
  const double scale = std::pow(10, 1 - std::floor(std::log10(step))), two_digits = std::round(step * scale) / scale;
  return std::abs(two_digits / step - 1) < precision ? two_digits : step;
}

Vec3 nearest_usual_axis(Vec3 axis, Vec3 given) {
  const Vec3 usual[] = {given, -given, {1, 0, 0}, {-1, 0, 0}, {0, 1, 0}, {0, -1, 0}};
  return *std::ranges::max_element(usual, {}, [&](Vec3 own) { return dot(own, axis); });
}

}  // namespace

std::vector<model::Sweep> find_other_scans(Engine& engine, const KnownCell& known, const model::Experiment& header,
                                           std::span<const Chain> chains) {
  const model::Sweep& scan = header.sweep;
  std::vector<Chain> whole;  // An end of the sweep shifts the centroids of those that it cuts.
  std::ranges::copy_if(chains, std::back_inserter(whole), [&](const Chain& chain) {
    return chain.first_frame > scan.first_frame && chain.last_frame < scan.first_frame + scan.frames - 1;
  });
  if (whole.size() < min_spots || whole.front().first_frame == whole.back().first_frame) return {};
  std::optional<Vec3> turn;
  for (const std::size_t quarter : {2, 1, 3}) {
    if (!turn) turn = follow_from(whole[quarter * whole.size() / 4].z, engine, known, header, whole);
  }
  if (!turn || length(*turn) / degree * scan.frames < min_range_change_deg) return {};
  const Vec3 step = std::copysign(1 / degree, scan.step) * *turn;
  const double given = std::abs(scan.step);
  std::vector<model::Sweep> others;
  const auto add = [&](Vec3 axis) {
    model::Sweep other = scan;
    other.axis = axis + Vec3{};  // Without negative zeros.
    if (const double width = dot(step, axis);
        std::abs(width - given) > std::max(min_step_change * given, min_range_change_deg / scan.frames))
      other.step = std::copysign(rounded_step(width), scan.step);
    if (other.step != scan.step || other.axis != scan.axis) others.push_back(other);
  };
  const Vec3 axis = unit(step), usual = nearest_usual_axis(axis, scan.axis);
  if (length(axis - usual) < max_axis_error) add(usual);
  if (length(axis - usual) > min_axis_change) add(axis);
  return others;
}

}  // namespace ewald::bragg
