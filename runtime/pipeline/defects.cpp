#include "runtime/pipeline/defects.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/diffraction/diffraction.hpp"
#include "runtime/pipeline/shot_random.hpp"

namespace ewald::pipeline {
namespace {

struct IceRing {
  double d, height;
};
/// Hexagonal ice, with the spacings of Garman and Schneider, J. Appl. Cryst. 30, 211 (1997), and rough heights.
constexpr std::array<IceRing, 9> ice_rings{{{3.897, 1},
                                            {3.669, 0.8},
                                            {3.441, 0.55},
                                            {2.671, 0.2},
                                            {2.249, 0.5},
                                            {2.072, 0.4},
                                            {1.948, 0.06},
                                            {1.918, 0.25},
                                            {1.883, 0.06}}};
constexpr double ring_sigma = 0.002;  // Å⁻¹
constexpr double ice_spot_photons = 500, ice_spot_sigma_px = 0.8;
constexpr float hot_pixel_photons = 1000;

enum class Use : std::uint8_t { hot_pixels, ice_spots, cell, lattices, slip };

/// Seeds have 31 bits, so no sound experiment draws these.
ShotRandom random_for(Use use, const Experiment& experiment, std::size_t frame) {
  constexpr std::uint64_t apart = std::uint64_t{1} << 31;
  return {apart | static_cast<std::uint64_t>(experiment.seed), static_cast<std::uint64_t>(use) << 24 | frame};
}

double wavelength_of(const Experiment& experiment) {
  return diffraction::angstrom_electronvolts / experiment.beam.energy_ev;
}

Vec3 centre_of(const model::Panel& panel, std::size_t pixel) {
  const std::size_t row = pixel / panel.width;
  return panel.position(static_cast<double>(pixel % panel.width) + 0.5, static_cast<double>(row) + 0.5);
}

}  // namespace

Array<float> transmission_of(Engine& engine, const Experiment& experiment, const model::Panel& panel) {
  const Experiment::Defects& defects = experiment.defects;
  Array<float> transmission = engine.array<float>(std::size_t{1} * panel.width * panel.height);
  for (std::size_t i = 0; i < transmission.size(); ++i) {
    const Vec3 place = centre_of(panel, i);
    const bool is_shaded = std::hypot(place.x, place.y) < defects.shadow_radius_mm ||
                           (place.x > 0 && std::abs(place.y) < defects.arm_width_mm / 2);
    transmission[i] = is_shaded ? 0 : 1;
  }
  return transmission;
}

void add_steady_defects(const Experiment& experiment, const model::Panel& panel, std::span<const float> transmission,
                        std::span<float> background) {
  for (std::size_t i = 0; i < background.size(); ++i) {
    if (background[i] < 0) continue;
    const double inv_d = std::sqrt(2 + 2 * unit(centre_of(panel, i)).z) / wavelength_of(experiment);
    double ice = 0;
    for (const IceRing& ring : ice_rings) {
      constexpr double max_sigmas = 6;
      const double off = (inv_d - 1 / ring.d) / ring_sigma;
      if (std::abs(off) < max_sigmas) ice += ring.height * std::exp(-off * off / 2);
    }
    background[i] = (background[i] + static_cast<float>(experiment.defects.ice_ring_photons * ice)) * transmission[i];
  }
  ShotRandom random = random_for(Use::hot_pixels, experiment, 0);
  for (int i = 0; i < experiment.defects.hot_pixels; ++i) {
    float& photons = background[static_cast<std::size_t>(random.uniform() * static_cast<double>(background.size()))];
    if (photons >= 0) photons += hot_pixel_photons;
  }
}

void add_ice_spots(const Experiment& experiment, const model::Panel& panel, std::size_t frame,
                   std::span<const float> transmission, std::span<float> background) {
  constexpr int reach = 4;  // Pixels.
  ShotRandom random = random_for(Use::ice_spots, experiment, frame);
  for (int i = 0; i < experiment.defects.ice_spots; ++i) {
    const IceRing& ring = ice_rings[static_cast<std::size_t>(random.uniform() * ice_rings.size())];
    const double azimuth = 2 * pi * random.uniform();
    const double photons = -std::log(random.uniform()) * ice_spot_photons * ring.height;
    const double radius = -panel.origin.z * std::tan(2 * std::asin(wavelength_of(experiment) / (2 * ring.d)));
    const double x = (radius * std::cos(azimuth) - panel.origin.x) / panel.pixel_fast;
    const double y = (radius * std::sin(azimuth) + panel.origin.y) / panel.pixel_slow;
    if (!(radius > 0 && x >= 0 && y >= 0 && x < panel.width && y < panel.height)) continue;
    const int column = static_cast<int>(x), row = static_cast<int>(y);
    for (int v = std::max(row - reach, 0); v <= std::min(row + reach, panel.height - 1); ++v) {
      for (int u = std::max(column - reach, 0); u <= std::min(column + reach, panel.width - 1); ++u) {
        const std::size_t pixel = std::size_t{1} * v * panel.width + u;
        const double off = std::hypot(u + 0.5 - x, v + 0.5 - y) / ice_spot_sigma_px;
        const double share = std::exp(-off * off / 2) / (2 * pi * ice_spot_sigma_px * ice_spot_sigma_px);
        if (background[pixel] >= 0) background[pixel] += static_cast<float>(photons * share) * transmission[pixel];
      }
    }
  }
}

model::UnitCell cell_on(const Experiment& experiment, std::size_t frame, const model::UnitCell& usual,
                        const model::SpaceGroup& group) {
  if (experiment.defects.cell_spread == 0) return usual;
  ShotRandom random = random_for(Use::cell, experiment, frame);
  model::UnitCell cell = usual;
  for (double* edge : {&cell.a, &cell.b, &cell.c}) *edge *= random.factor(experiment.defects.cell_spread);
  return group.symmetrized(cell);
}

Mat3 slip_on(const Experiment& experiment, std::size_t frame) {
  const Experiment::Defects& defects = experiment.defects;
  const double done = static_cast<double>(frame) + 2 - defects.first_slip_frame;
  const double share = std::clamp(done / (defects.last_slip_frame - defects.first_slip_frame + 1), 0.0, 1.0);
  return rotation(share * defects.slip_deg * degree * random_for(Use::slip, experiment, 0).orientation().row[0]);
}

std::vector<Mat3> further_orientations(const Experiment& experiment, std::size_t frame) {
  ShotRandom random = random_for(Use::lattices, experiment, experiment.is_sweep() ? 0 : frame);
  std::vector<Mat3> orientations(experiment.defects.further_lattices);
  for (Mat3& orientation : orientations) orientation = random.orientation();
  return orientations;
}

Attenuate::Params attenuation_on(const Experiment& experiment, const model::Panel& panel, std::size_t frame,
                                 const Mat3& orientation) {
  const Vec3 first = panel.position(0.5, 0.5);
  return {.first_pixel = first,
          .fast_step = panel.position(1.5, 0.5) - first,
          .slow_step = panel.position(0.5, 1.5) - first,
          .width = static_cast<std::size_t>(panel.width),
          .wavelength = wavelength_of(experiment),
          .b_factor = experiment.defects.decay_b * (static_cast<double>(frame) + 0.5) / experiment.frames,
          .absorbing = orientation * Vec3{0, 0, std::sqrt(experiment.defects.absorption)}};
}

}  // namespace ewald::pipeline
