#include "runtime/bragg/geometry/slip.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/bragg/geometry/rigid_motion.hpp"
#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/model/median.hpp"

namespace ewald::bragg {
namespace {

/// The axis of the rotation from one matrix A to another, times the sine of its angle.
Vec3 small_turn_between(const Mat3& from, const Mat3& to) {
  const Mat3 turn = to * inverse(from);
  return 0.5 * Vec3{turn.row[2].y - turn.row[1].z, turn.row[0].z - turn.row[2].x, turn.row[1].x - turn.row[0].y};
}

}  // namespace

model::Experiment about_steady_axis(const model::Experiment& slipping) {
  const model::Drift& drift = slipping.drift;
  const std::size_t knots = drift.reciprocals.size();
  if (knots < 2 || !slipping.crystal) return slipping;
  const auto goniometer_at = [&](const model::Sweep& sweep, std::size_t knot) {
    const SweepGeometry scan = to_geometry(sweep);
    const double z = std::lerp(drift.first_z, drift.last_z, static_cast<double>(knot) / static_cast<double>(knots - 1));
    return rotation(scan.angle_at(z) * scan.axis) * scan.mount;
  };
  std::vector<Mat3> in_laboratory(knots);
  for (std::size_t k = 0; k < knots; ++k) in_laboratory[k] = goniometer_at(slipping.sweep, k) * drift.reciprocals[k];

  std::vector<double> parts[3];
  for (std::size_t k = 1; k < knots; ++k) {
    const Vec3 axis = unit(small_turn_between(in_laboratory[k - 1], in_laboratory[k]));
    for (int i = 0; i < 3; ++i) parts[i].push_back(slipping.sweep.step > 0 ? axis[i] : -axis[i]);
  }
  const Vec3 steady = unit({model::median_of(parts[0]), model::median_of(parts[1]), model::median_of(parts[2])});

  const Vec3 beam = slipping.beam.direction;
  const Vec3 from = cross(beam, steady), to = cross(beam, slipping.sweep.axis);
  const Mat3 turn = rotation(std::atan2(dot(beam, cross(from, to)), dot(from, to)) * beam);
  model::Experiment result = slipping;
  result.detector = std::make_shared<const model::Detector>(DetectorMove{turn, {}}.apply(*slipping.detector));
  result.sweep.axis = turn * steady;
  for (std::size_t k = 0; k < knots; ++k)
    result.drift.reciprocals[k] = inverse(goniometer_at(result.sweep, k)) * turn * in_laboratory[k];
  model::Crystal middle = *slipping.crystal;
  middle.axes = inverse(result.drift.reciprocals[knots / 2]);
  result.crystal = middle;
  return result;
}

std::vector<FrameRun> unfit_frames(const model::Experiment& slipping) {
  constexpr double max_share_of_rotation = 0.12;
  constexpr double max_over_median = 3;  // The median slip is the noise of the fit.
  const model::Drift& drift = slipping.drift;
  std::vector<double> slips;
  for (std::size_t k = 1; k < drift.reciprocals.size(); ++k)
    slips.push_back(length(small_turn_between(drift.reciprocals[k - 1], drift.reciprocals[k])) / degree);
  if (slips.empty()) return {};
  const double frames = (drift.last_z - drift.first_z) / static_cast<double>(slips.size());
  const double limit = std::max(max_share_of_rotation * frames * std::abs(slipping.sweep.step),
                                max_over_median * model::median_of(slips));
  std::vector<FrameRun> runs;
  for (std::size_t k = 0; k < slips.size(); ++k) {
    if (slips[k] <= limit) continue;
    const double z = drift.first_z + static_cast<double>(k) * frames;
    const FrameRun own{static_cast<int>(std::lround(z)) + 1, static_cast<int>(std::lround(z + frames))};
    if (runs.empty() || runs.back().last + 1 < own.first) runs.push_back(own);
    runs.back().last = own.last;
  }
  return runs;
}

}  // namespace ewald::bragg
