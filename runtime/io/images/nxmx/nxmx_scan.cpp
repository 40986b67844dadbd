#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/io/images/nxmx/nxmx_master.hpp"
#include "runtime/io/still_step.hpp"

namespace ewald::io {
namespace {

/// One circle of the goniometer, in degrees.
struct Axis {
  std::string name;
  std::optional<Vec3> direction;
  std::vector<double> angles;  // At the start of each frame, or one for all.
  double width = 0;            // Of one frame.

  double angle_of(std::size_t frame) const {
    const std::size_t listed = std::min(frame, angles.size() - 1);
    return angles[listed] + static_cast<double>(frame - listed) * width;
  }
};

/// The step from frame to frame, by the median, since it may jump at each trigger.
double usual_step(const std::vector<double>& angles) {
  std::vector<double> steps;
  for (std::size_t i = 1; i < angles.size(); ++i) steps.push_back(std::remainder(angles[i] - angles[i - 1], 360));
  if (steps.empty()) return 0;
  const auto middle = steps.begin() + (std::ssize(steps) - 1) / 2;
  std::ranges::nth_element(steps, middle, {}, [](double step) { return std::abs(step); });
  return *middle;
}

bool has_values(const NxmxMaster& master, const std::string& name) {
  return master.has(name) && master.is_dataset(name) && master.size(name) > 0;
}

/// The oldest masters have no list of angles, but a start or only a width.
Axis read_axis(const NxmxMaster& master, const std::string& name, std::size_t frames) {
  const double in_degrees = master.unit(name, "units", "deg") / degree;
  Axis axis{name, {}, {0}};
  for (const std::string& field : {name + "_start", name}) {
    if (has_values(master, field)) axis.angles = master.values(field);
  }
  axis.angles.resize(std::min(axis.angles.size(), frames));
  for (double& angle : axis.angles) angle *= in_degrees;
  if (!std::ranges::all_of(axis.angles, [](double angle) { return std::isfinite(angle); }))
    master.fail(name, "an angle is not a number");
  if (master.has_attribute(name, "vector") && length(master.vector(name)) > 0 &&
      !master.has_attribute(name, "ewald_vector_is_assumed"))
    axis.direction = unit(master.vector(name));

  std::optional<double> stated;
  for (const std::string_view ending : {"_end", "_range_average", "_increment_set", "_increment"}) {
    const std::string field = name + std::string(ending);
    if (stated.value_or(0) != 0 || !has_values(master, field)) continue;
    if (ending == "_end" && master.size(field) < axis.angles.size()) continue;  // That of the whole scan.
    const double value = master.values(field)[0] * in_degrees;
    stated = step_or_zero(ending == "_end" ? std::remainder(value - axis.angles[0], 360) : value);
  }
  const double step = step_or_zero(usual_step(axis.angles));
  // Some writers give the width without its sign.
  const bool is_step = !stated || std::abs(std::abs(step) - std::abs(*stated)) < std::abs(*stated) / 10;
  axis.width = is_step ? step : *stated;
  constexpr double max_unstated_width = 10;
  if (!stated && std::abs(step) > max_unstated_width) {
    master.fail(name, fmt::format("the frames are {:g}° apart, and their width is missing; give --oscillation", step));
  }
  return axis;
}

/// From the crystal outwards.
std::vector<Axis> read_axes(const NxmxMaster& master, std::size_t frames) {
  std::vector<Axis> axes;
  for (const std::string& step : master.chain_of(master.sample)) {
    if (master.is_rotation(step)) axes.push_back(read_axis(master, step, frames));
  }
  const auto turns = [](const Axis& axis) { return axis.width != 0; };
  // Older masters list their circles without a chain, and some chains leave out the circle that turns.
  for (const char* group : {"transformations", "goniometer"}) {
    for (const char* circle : {"omega", "phi", "kappa", "chi"}) {
      const std::string name = fmt::format("{}/{}/{}", master.sample, group, circle);
      if (std::ranges::any_of(axes, turns)) return axes;
      if (!master.has(fmt::format("{}/{}", master.sample, group))) break;
      if (Axis axis = read_axis(master, name, frames); turns(axis)) axes = {std::move(axis)};
    }
  }
  return axes;
}

}  // namespace

std::vector<HeaderScan> read_scans(const NxmxMaster& master, std::size_t frames) {
  const std::vector<Axis> axes = read_axes(master, frames);
  std::optional<std::size_t> scanned;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].width == 0) continue;
    if (scanned) master.fail(axes[i].name, "two axes turn at once, which is not supported");
    scanned = i;
  }
  if (!scanned) return {};

  const Axis& axis = axes[*scanned];
  const double min_jump = std::abs(axis.width) / 2;  // Starts a new sweep.
  const auto follows = [&](std::size_t frame) {
    return std::ranges::all_of(axes, [&](const Axis& own) {
      return std::abs(std::remainder(own.angle_of(frame) - own.angle_of(frame - 1) - own.width, 360)) < min_jump;
    });
  };
  std::vector<HeaderScan> scans;
  for (std::size_t first = 0, end = 1; first < frames; first = end++) {
    while (end < frames && follows(end)) ++end;
    model::Sweep sweep{.first_frame = static_cast<int>(first + 1),
                       .frames = static_cast<int>(end - first),
                       .start = axis.angle_of(first),
                       .step = axis.width};
    if (sweep.frames > 1) {  // The mean step is more precise than one. The angles may wrap at a whole turn.
      double range = 0;
      for (std::size_t i = first + 1; i < end; ++i)
        range += std::remainder(axis.angle_of(i) - axis.angle_of(i - 1), 360);
      sweep.step = range / (sweep.frames - 1);
    }
    for (std::size_t i = first; i < end; ++i) {
      if (!continues(sweep, {.first_frame = static_cast<int>(i + 1), .start = axis.angle_of(i), .step = sweep.step}))
        master.fail(axis.name,
                    fmt::format("the angle of frame {} is out of step; give --oscillation or --stills", i + 1));
    }
    std::vector<model::Circle> circles;
    circles.reserve(axes.size());
    for (const Axis& own : axes) circles.push_back({own.direction.value_or(Vec3{1, 0, 0}), own.angle_of(first)});
    model::mount_on(sweep, circles, *scanned);
    scans.push_back({sweep, axis.direction.has_value()});
  }
  return scans;
}

}  // namespace ewald::io
