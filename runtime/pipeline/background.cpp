// Intensities are in electrons squared for each molecule, from xraylib's form factors and incoherent scattering
// functions and Debye's formula. `s` is sin θ / λ.
#include "runtime/pipeline/background.hpp"

#include <xraylib.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "runtime/diffraction/diffraction.hpp"
#include "runtime/model/require.hpp"

namespace ewald::pipeline {
namespace {

constexpr int hydrogen = 1, nitrogen = 7, oxygen = 8, argon = 18;
constexpr double water_molecules_per_m3 = 3.34e28, air_molecules_per_m3 = 2.50e25;  // At 20 °C and 1 atm.

double form_factor(int element, double s) { return FF_Rayl(element, s, nullptr); }
double compton(int element, double s) { return SF_Compt(element, s, nullptr); }

/// Of two atoms at a distance in Å, over all orientations.
double interference(double distance, double s) { return std::sph_bessel(0, 4 * pi * s * distance); }

/// A smooth sketch of the liquid's structure factor: the compressibility limit, the ring near 3.2 Å, its shoulder at
/// 2.2 Å and the dip behind that.
double water_structure_factor(double s) {
  constexpr double at_zero = 0.064;
  const double q = 4 * pi * s;
  const auto bump = [q](double centre, double width) { return std::exp(-std::pow((q - centre) / width, 2) / 2); };
  return at_zero + (1 - at_zero) / (1 + std::exp((1.62 - q) / 0.17)) + 0.35 * bump(2, 0.22) + 0.4 * bump(2.9, 0.27) -
         0.15 * bump(3.65, 0.3);
}

double water_intensity(double s) {
  constexpr double bond = 0.96;
  const double amplitude = form_factor(oxygen, s) + 2 * form_factor(hydrogen, s) * interference(bond, s);
  return amplitude * amplitude * water_structure_factor(s) + compton(oxygen, s) + 2 * compton(hydrogen, s);
}

double air_intensity(double s) {
  const auto atom = [s](int element) { return std::pow(form_factor(element, s), 2) + compton(element, s); };
  const auto pair = [&](int element, double bond) {
    return 2 * atom(element) + 2 * std::pow(form_factor(element, s), 2) * interference(bond, s);
  };
  return 0.781 * pair(nitrogen, 1.098) + 0.210 * pair(oxygen, 1.208) + 0.009 * atom(argon);
}

void mark_masks(const model::Panel& panel, float* photons) {
  for (const model::Rectangle& box : panel.mask) {
    for (std::ptrdiff_t y = std::max(box.y0, 0); y < std::min(box.y1, panel.height); ++y) {
      for (int x = std::max(box.x0, 0); x < std::min(box.x1, panel.width); ++x) photons[y * panel.width + x] = -1;
    }
  }
}

}  // namespace

void Background::validate() const {
  model::require_within("the beam's photons in a frame", incident_photons, 0, 1e30);
  model::require_within("background.water_um", water_um, 0, 1e4);
  model::require_within("background.air_mm", air_mm, 0, 1e4);
  model::require_within("background.beam_stop_mm", beam_stop_mm, 0, 1e4);
}

Array<float> background_photons(Engine& engine, const model::Detector& detector, const model::Beam& beam,
                                const Background& background) {
  background.validate();
  constexpr std::size_t intervals = 4096;
  constexpr double max_inv_d = 8;  // The scattering is nearly constant beyond it.
  std::vector<double> table(intervals + 1);
  for (std::size_t i = 0; i <= intervals; ++i) {
    const double s = max_inv_d / 2 * static_cast<double>(i) / intervals;
    table[i] = background.incident_photons * diffraction::electron_radius_squared *
               (1e-6 * background.water_um * water_molecules_per_m3 * water_intensity(s) +
                1e-3 * background.air_mm * air_molecules_per_m3 * air_intensity(s));
  }
  return background_photons(engine, detector, beam, background.beam_stop_mm, [&](double inv_d) {
    const double place = std::min(inv_d / max_inv_d * intervals, intervals - 1.0);
    const auto below = static_cast<std::size_t>(place);
    return std::lerp(table[below], table[below + 1], place - static_cast<double>(below));
  });
}

Array<float> background_photons(Engine& engine, const model::Detector& detector, const model::Beam& beam,
                                double beam_stop_mm, const std::function<double(double)>& per_steradian) {
  std::size_t pixels = 0;
  for (const model::Panel& panel : detector.panels) pixels += std::size_t{1} * panel.width * panel.height;
  Array<float> photons = engine.array<float>(pixels);
  const Vec3 electric = unit(cross(beam.direction, beam.polarization_normal));
  const Vec3 magnetic = cross(electric, beam.direction);
  float* next = photons.data();
  for (const model::Panel& panel : detector.panels) {
    float* const first = next;
    const double distance = panel.distance(), absorption = panel.mu * panel.thickness;
    for (int y = 0; y < panel.height; ++y) {
      for (int x = 0; x < panel.width; ++x) {
        const Vec3 position = panel.position(x + 0.5, y + 0.5);
        const double range = length(position);
        const Vec3 ray = position / range;
        const double solid_angle = panel.pixel_fast * panel.pixel_slow * distance / (range * range * range);
        const double polarization =
            1 - std::lerp(std::pow(dot(ray, magnetic), 2), std::pow(dot(ray, electric), 2), beam.polarization_fraction);
        const double efficiency = absorption > 0 ? -std::expm1(-absorption * range / distance) : 1;
        const double scattered = per_steradian(length(ray - beam.direction) / beam.wavelength);
        const bool is_blind = dot(ray, beam.direction) > 0 && length(cross(position, beam.direction)) < beam_stop_mm;
        *next++ = is_blind ? -1 : static_cast<float>(scattered * solid_angle * polarization * efficiency);
      }
    }
    mark_masks(panel, first);
  }
  return photons;
}

std::vector<std::uint8_t> blind_pixels(std::span<const float> background) {
  std::vector<std::uint8_t> blind(background.size());
  std::ranges::transform(background, blind.begin(), [](float photons) { return photons < 0 ? 1 : 0; });
  return blind;
}

}  // namespace ewald::pipeline
