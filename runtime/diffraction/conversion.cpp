#include "runtime/diffraction/conversion.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/diffraction/diffraction.hpp"
#include "runtime/diffraction/plan.hpp"
#include "runtime/diffraction/spot_model.hpp"
#include "runtime/model/experiment.hpp"

namespace ewald::diffraction {
namespace {

model::Beam model_of(const Beam& beam) {
  return {.direction = unit(beam.direction),
          .wavelength = beam.mean_wavelength(),
          .polarization_normal = unit(cross(beam.polarization_axis, beam.direction)),
          .polarization_fraction = (1 + beam.polarization_fraction) / 2};
}

model::Detector model_of(const Detector& detector) {
  const bool has_sensor = detector.sensor_thickness_mm > 0;
  model::Detector converted;
  for (const Panel& panel : detector.panels) {
    const PlacedPanel placed = place_panel(panel);
    converted.panels.push_back({.origin = to_vec3(placed.origin),
                                .fast = to_vec3(placed.fast),
                                .slow = to_vec3(placed.slow),
                                .pixel_fast = detector.pixel_size_mm,
                                .pixel_slow = detector.pixel_size_mm,
                                .width = detector.panel_width,
                                .height = detector.panel_height,
                                .thickness = detector.sensor_thickness_mm,
                                .mu = has_sensor ? 1 / detector.attenuation_length_mm : 0,
                                .parallax = has_sensor && detector.sensor_layers > 1});
  }
  converted.stack_panels();
  return converted;
}

}  // namespace

Shot shot_of(const model::Experiment& experiment, int mosaic_blocks) {
  Shot shot{.beam = beam_of(experiment.beam), .detector = detector_of(*experiment.detector)};
  if (!experiment.crystal) return shot;
  shot.crystal = crystal_of(*experiment.crystal);
  if (experiment.spot_model) {
    apply_spot_model(experiment, *experiment.spot_model, shot);
    return shot;
  }
  const double spread = experiment.crystal->mosaic.value_or(model::Mosaic{}).spread_deg();
  if (mosaic_blocks > 0 && spread > 0) shot.mosaic = {spread * Vec3{1, 1, 1}, generated_blocks(mosaic_blocks)};
  return shot;
}

model::Experiment experiment_of(const Shot& shot, const model::SpaceGroup& space_group) {
  const Crystal& given = shot.crystal;
  const auto& [a, b, c, alpha, beta, gamma] = given.unit_cell;
  model::Crystal crystal{model::UnitCell{a, b, c, alpha, beta, gamma}.axes() *
                             transposed(rotation_xyz(given.misset_deg) * given.orientation),
                         space_group};
  const Mat3 working = given.basis_change * crystal.axes;
  const double size = std::cbrt(given.ncells.x * length(working.row[0]) * given.ncells.y * length(working.row[1]) *
                                given.ncells.z * length(working.row[2]));
  const double spread = shot.mosaic ? length(shot.mosaic->spread_deg) / std::numbers::sqrt3 : 0;
  if (size > 0) crystal.mosaic = model::Mosaic::of_spread(size, spread);
  return {.beam = model_of(shot.beam),
          .detector = std::make_shared<const model::Detector>(model_of(shot.detector)),
          .crystal = crystal};
}

Beam beam_of(const model::Beam& beam) {
  // DIALS gives the share of the power in the plane of polarisation, and the normal to that plane.
  return {.sources = {{.wavelength = beam.wavelength}},
          .direction = beam.direction,
          .polarization_fraction = 2 * beam.polarization_fraction - 1,
          .polarization_axis = cross(beam.direction, beam.polarization_normal)};
}

Crystal crystal_of(const model::Crystal& crystal) {
  const model::UnitCell cell = crystal.cell();
  Crystal converted{.unit_cell = {cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma},
                    .orientation = transposed(inverse(cell.axes()) * crystal.axes)};
  if (crystal.mosaic) converted.ncells = crystal.mosaic->domain_size() * Vec3{1 / cell.a, 1 / cell.b, 1 / cell.c};
  return converted;
}

Detector detector_of(const model::Detector& detector) {
  const model::Panel& first = detector.panels.at(0);
  const auto same = [](double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(a); };
  Detector converted{.pixel_size_mm = first.pixel_fast, .panel_width = first.width, .panel_height = first.height};
  if (first.thickness > 0 && first.mu > 0) {
    converted.sensor_thickness_mm = first.thickness;
    converted.attenuation_length_mm = 1 / first.mu;
    // Layers half a pixel deep put spots where DIALS's parallax correction expects them.
    if (first.parallax)
      converted.sensor_layers = static_cast<int>(std::min(8.0, std::ceil(2 * first.thickness / first.pixel_fast)));
  }
  for (const model::Panel& panel : detector.panels) {
    const std::size_t number = converted.panels.size();
    if (!same(panel.pixel_fast, panel.pixel_slow)) {
      throw InputError(fmt::format("panel {} has pixels of {} x {} mm, but the model's are square", number,
                                   panel.pixel_fast, panel.pixel_slow));
    }
    if (!same(panel.pixel_fast, first.pixel_fast) || panel.width != first.width || panel.height != first.height ||
        !same(panel.thickness, first.thickness) || !same(panel.mu, first.mu)) {
      throw InputError(
          fmt::format("panel {} differs from panel 0 in its size, pixels or sensor, but the model's "
                      "panels are all alike",
                      number));
    }
    converted.panels.push_back({.origin_mm = panel.origin, .fast_axis = panel.fast, .slow_axis = panel.slow});
  }
  return converted;
}

Detector layered_detector(const model::Detector& detector, int layers) {
  Detector result = detector_of(detector);
  const model::Panel& first = detector.panels[0];
  const bool has_depth = first.parallax && result.sensor_thickness_mm > 0;
  result.sensor_layers = has_depth ? layers : 1;
  const double depth = has_depth ? mean_depth(first.mu, first.thickness / layers) : 0;
  for (Panel& panel : result.panels) {
    const Vec3 normal = unit(cross(panel.fast_axis, panel.slow_axis));
    if (std::abs(dot(panel.fast_axis, panel.slow_axis)) < 1e-3) panel.slow_axis = cross(normal, panel.fast_axis);
    panel.origin_mm = panel.origin_mm + std::copysign(depth, dot(normal, panel.origin_mm)) * normal;
  }
  return result;
}

double mean_depth(double mu, double thickness) { return 1 / mu - thickness / std::expm1(mu * thickness); }

}  // namespace ewald::diffraction
