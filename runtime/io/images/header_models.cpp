#include "runtime/io/images/header_models.hpp"

#include <fmt/core.h>
#include <xraylib.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "codelets/core/error.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

struct Sensor {
  const char *formula, *name;
  double density;  // g/cm³
};
constexpr Sensor sensors[] = {
    {"Si", "silicon", 2.33},          {"CdTe", "cadmium_telluride", 5.85}, {"Cd0.9Zn0.1Te", "czt", 5.78},
    {"Cd0.9Zn0.1Te", "cdznte", 5.78}, {"GaAs", "gallium_arsenide", 5.32},  {"Ge", "germanium", 5.323}};

/// In 1/mm, from xraylib's total cross-sections (Schoonjans et al. 2011, Spectrochim. Acta B 66, 776).
double attenuation(const Sensor& sensor, double wavelength) {
  // The simulator has DIALS's values for silicon over this range, in Å.
  constexpr double min_wavelength = 0.45, max_wavelength = 2.5;
  const bool is_silicon = &sensor == sensors;
  if (is_silicon && wavelength >= min_wavelength && wavelength <= max_wavelength)
    return model::attenuation("Si", wavelength);
  return CS_Total_CP(sensor.formula, KEV2ANGST / wavelength, nullptr) * sensor.density / 10;
}

/// The one that holds this position of the image, or else the nearest.
const model::Panel& panel_at(const model::Detector& detector, double x, double y) {
  return *std::ranges::min_element(detector.panels, {}, [&](const model::Panel& panel) {
    return std::hypot(x - std::clamp<double>(x, panel.image_x, panel.image_x + panel.width),
                      y - std::clamp<double>(y, panel.image_y, panel.image_y + panel.height));
  });
}

void shift(model::Detector& detector, Vec3 by) {
  for (model::Panel& panel : detector.panels) panel.origin = panel.origin + by;
}

}  // namespace

void GeometryOverrides::apply(model::Beam& beam) const {
  beam.wavelength = wavelength.value_or(beam.wavelength);
  if (is_on_its_side) beam.polarization_normal = {1, 0, 0};
}

void GeometryOverrides::apply(model::Detector& detector, const model::Beam& beam) const {
  const auto [x, y] = beam_centre.value_or(std::array{detector.image_width() / 2.0, detector.image_height() / 2.0});
  const model::Panel& panel = panel_at(detector, x, y);
  const Vec3 normal = unit(panel.normal());
  if (distance) {
    const double now = dot(panel.origin, normal);
    shift(detector, (std::copysign(*distance, now) - now) * normal);
  }
  if (beam_centre) {
    const double path = dot(panel.origin, normal) / dot(beam.direction, normal);
    if (!(path > 0 && std::isfinite(path)))
      throw InputError("the beam misses the detector's plane, so it has no centre");
    shift(detector, path * beam.direction - panel.position(x - panel.image_x, y - panel.image_y));
  }
  for (model::Panel& each : detector.panels) {
    if (wavelength && each.parallax) set_sensor(each, each.material, each.thickness, *wavelength);
  }
}

model::Panel FlatDetector::place(const GeometryOverrides& overrides) const {
  const double range = overrides.distance.value_or(distance.value_or(0));
  if (!(range > 0 && std::isfinite(range))) throw InputError("the header has no usable distance; give --distance");
  const bool has_centre = beam_centre && std::isfinite((*beam_centre)[0] + (*beam_centre)[1]);
  if (!has_centre && !overrides.beam_centre)
    throw InputError("the header has no usable beam centre; give --beam-centre");
  const auto [x, y] = has_centre ? *beam_centre : *overrides.beam_centre;
  model::Panel placed = panel;
  placed.origin = {};
  placed.origin = Vec3{0, 0, -range} - placed.position(x, y);

  constexpr double min_two_theta = 0.01;  // Degrees. Less is an encoder's reading at zero.
  if (!(std::abs(two_theta) >= min_two_theta) || overrides.arm == GeometryOverrides::Arm::is_not_there) return placed;
  const std::optional<Vec3> axis = overrides.two_theta_axis ? overrides.two_theta_axis : two_theta_axis;
  if (!axis) {
    throw InputError(
        fmt::format("the detector's two_theta is {:g}°, but neither the header nor the background shows its axis; give "
                    "--two-theta-axis",
                    two_theta));
  }
  const Mat3 arm = rotation(two_theta * degree * unit(*axis));
  for (Vec3* vector : {&placed.origin, &placed.fast, &placed.slow}) *vector = arm * *vector;
  if (overrides.arm == GeometryOverrides::Arm::turns_beam_centre) return placed;
  model::Detector detector{{placed}};
  GeometryOverrides{.beam_centre = {{x, y}}}.apply(detector, {});
  return detector.panels[0];
}

double usable_wavelength(std::optional<double> stated, const GeometryOverrides& overrides) {
  if (stated > 0 && std::isfinite(*stated)) return *stated;
  if (!overrides.wavelength) throw InputError("the header has no usable wavelength; give --wavelength");
  return *overrides.wavelength;
}

void require_plausible_lengths(const model::Panel& panel) {
  constexpr double max_pixel = 20, max_thickness = 20, max_distance = 40'000;  // mm
  for (const auto& [name, size, most, remedy] :
       {std::tuple{"pixel size", std::max(panel.pixel_fast, panel.pixel_slow), max_pixel, "--experiment"},
        {"sensor thickness", panel.thickness, max_thickness, "--experiment"},
        {"distance", panel.distance(), max_distance, "--distance"}}) {
    if (size > most)
      throw InputError(fmt::format("the {} is {:g} mm, so its unit must be wrong; give {}", name, size, remedy));
  }
}

void set_sensor(model::Panel& panel, std::string_view material, double thickness, double wavelength) {
  panel.thickness = thickness;
  const std::string name = folded(material);
  const Sensor* const sensor =
      std::ranges::find_if(sensors, [&](const Sensor& own) { return name == own.name || name == folded(own.formula); });
  if (sensor == std::end(sensors)) {
    panel.material = std::string(material);
    return;
  }
  panel.material = sensor->formula;
  panel.mu = attenuation(*sensor, wavelength);
  panel.parallax = panel.mu > 0 && panel.thickness > 0;
}

bool differ(const model::Detector& a, const model::Detector& b) {
  constexpr double max_shift = 0.5;  // Pixels, at opposite corners of a panel.
  return !std::ranges::equal(a.panels, b.panels, [](const model::Panel& one, const model::Panel& other) {
    const Vec3 far_shift = one.position(one.width, one.height) - other.position(other.width, other.height);
    return std::max(length(one.origin - other.origin), length(far_shift)) <= max_shift * one.pixel_fast;
  });
}

bool differ(const model::Beam& a, const model::Beam& b) {
  constexpr double max_relative_change = 5e-4;  // A pixel at the edge of a large detector.
  return std::abs(a.wavelength - b.wavelength) > max_relative_change * a.wavelength;
}

bool continues(const model::Sweep& sweep, const model::Sweep& frame) {
  const double tolerance = std::abs(sweep.step) / 10;
  return std::abs(frame.step - sweep.step) <= tolerance &&
         std::abs(std::remainder(frame.start - sweep.angle_at(frame.first_frame - 1), 360)) <= tolerance;
}

}  // namespace ewald::io
