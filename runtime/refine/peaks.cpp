#include "runtime/refine/peaks.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/model/lattice_shell.hpp"
#include "runtime/model/principal_axes.hpp"

namespace ewald::refine {
namespace {

constexpr double rocking_reach = 3;  // Standard deviations.
constexpr double orientation_error = 0.03 * degree;
constexpr std::size_t max_peaks = 200'000;  // On one shot.

double squared(double x) { return x * x; }

double polarization_of(const model::Beam& beam, Vec3 ray) {
  const Vec3 electric = unit(cross(beam.direction, beam.polarization_normal));
  return 1 - std::lerp(squared(dot(ray, cross(beam.direction, electric))), squared(dot(ray, electric)),
                       beam.polarization_fraction);
}

}  // namespace

PixelRay::PixelRay(const model::Beam& beam, const diffraction::Detector& detector, int panel, double x, double y) {
  const diffraction::Panel& own = detector.panels[panel];
  const double pixel = detector.pixel_size_mm, thickness = detector.sensor_thickness_mm;
  const Vec3 normal = cross(own.fast_axis, own.slow_axis);
  end = own.origin_mm + pixel * (x * own.fast_axis + y * own.slow_axis);
  direction = unit(end);
  bend_rate = 1 / (length(end) * beam.wavelength);
  q = (direction - beam.direction) / beam.wavelength;
  by_x = bend(pixel * own.fast_axis);
  by_y = bend(pixel * own.slow_axis);
  const double slant = std::abs(dot(direction, normal));
  const double absorbed = thickness > 0 ? -std::expm1(-thickness / (detector.attenuation_length_mm * slant)) : 1;
  acceptance = polarization_of(beam, direction) * squared(pixel) * slant / dot(end, end) * absorbed;
}

Peaks::Peaks(const ShotModel& model, const Values& values, const diffraction::Detector& detector)
    : detector_(detector), model_(model.peak_model(values)), beam_(model.beam()) {}

Peak Peaks::in_space(const model::Miller& hkl) const {
  Peak peak{.hkl = hkl, .q = model_.reciprocal * model::to_vector(hkl)};
  const Vec3 scattered = beam_.s0() + peak.q, normal = unit(scattered);
  const Vec3 spread = model_.covariance_at(peak.q) * normal;
  peak.excitation = length(scattered) - 1 / beam_.wavelength;
  peak.rocking_width = std::sqrt(dot(spread, normal));
  peak.ray = unit(scattered - (peak.excitation / dot(spread, normal)) * spread);
  return peak;
}

bool Peaks::place(Peak& peak, int panel) const {
  const diffraction::Panel& own = detector_.panels[panel];
  const Vec3 normal = cross(own.fast_axis, own.slow_axis);
  const double distance = dot(own.origin_mm, normal) / dot(peak.ray, normal);
  const Vec3 place = (distance * peak.ray - own.origin_mm) / detector_.pixel_size_mm;
  peak.panel = panel;
  peak.x = dot(place, own.fast_axis);
  peak.y = dot(place, own.slow_axis);
  return distance > 0 && peak.x >= 0 && peak.x < detector_.panel_width && peak.y >= 0 &&
         peak.y < detector_.panel_height;
}

void Peaks::measure(Peak& peak) const {
  const PixelRay ray(beam_, detector_, peak.panel, peak.x, peak.y);
  const Mat3 precision = inverse(model_.covariance_at(peak.q));
  const double xx = dot(ray.by_x, precision * ray.by_x), yy = dot(ray.by_y, precision * ray.by_y);
  const double sharpness = xx * yy - squared(dot(ray.by_x, precision * ray.by_y));
  peak.sigma_x = std::sqrt(yy / sharpness);
  peak.sigma_y = std::sqrt(xx / sharpness);
  const double mean = (xx + yy) / 2;
  peak.sigma_max = std::sqrt((mean + std::sqrt(std::max(mean * mean - sharpness, 0.0))) / sharpness);
  const double exponent = model_.b_factor * dot(peak.q, peak.q) + squared(peak.excitation / peak.rocking_width);
  peak.photons = std::exp(model_.log_strength - exponent / 2) * ray.acceptance * 2 * pi *
                 std::sqrt(determinant(precision) / sharpness);
}

Peak Peaks::on_panel(const model::Miller& hkl, int panel) const {
  Peak peak = in_space(hkl);
  place(peak, panel);
  measure(peak);
  return peak;
}

std::vector<Peak> Peaks::predict(double d_min) const {
  const double radius = 1 / beam_.wavelength, q_max = std::min(1 / d_min, 2 * radius);
  const double angular_variance =
      std::max(model::principal_axes(model_.mosaic_covariance).values.z, model_.spectral_variance) +
      squared(orientation_error);
  const double shell = rocking_reach * std::sqrt(model::principal_axes(model_.peak_covariance).values.z +
                                                 angular_variance * squared(q_max));
  std::vector<Peak> peaks;
  const auto consider = [&](const model::Miller& hkl) {
    if (hkl == model::Miller{}) return;
    Peak peak = in_space(hkl);
    const double width = std::hypot(peak.rocking_width, orientation_error * length(peak.q));
    if (length(peak.q) > q_max || std::abs(peak.excitation) > rocking_reach * width) return;
    for (int panel = 0; panel < std::ssize(detector_.panels); ++panel) {
      if (!place(peak, panel)) continue;
      if (peaks.size() == max_peaks) throw InputError("its crystal predicts more than 200 000 reflections");
      measure(peak);
      return peaks.push_back(peak);
    }
  };
  model::LatticeShell{model_.reciprocal, beam_.s0(), radius - shell, radius + shell, q_max}.each_index(consider);
  return peaks;
}

double Peaks::narrowest() const {
  double distance = HUGE_VAL;
  for (const diffraction::Panel& panel : detector_.panels)
    distance = std::min(distance, std::abs(dot(panel.origin_mm, cross(panel.fast_axis, panel.slow_axis))));
  return std::sqrt(model::principal_axes(model_.peak_covariance).values.x) * beam_.wavelength * distance /
         detector_.pixel_size_mm;
}

}  // namespace ewald::refine
