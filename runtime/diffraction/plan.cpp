#include "runtime/diffraction/plan.hpp"

#include <algorithm>
#include <cmath>

namespace ewald::diffraction {
namespace {

void plan_detector(Plan& plan, const Shot& shot) {
  const Detector& detector = shot.detector;
  Settings& settings = plan.settings;
  settings.pixel_size = detector.pixel_size_mm;
  settings.panel_width = detector.panel_width;
  settings.panel_height = detector.panel_height;
  settings.oversample = plan.sampling.oversample;
  settings.half_diagonal = 0.7072 * detector.pixel_size_mm * (settings.oversample - 1) / settings.oversample;
  settings.solid_angle = detector.solid_angle;
  settings.layers = detector.sensor_layers;
  settings.layer_depth = detector.sensor_thickness_mm / detector.sensor_layers;
  settings.layer_absorption = settings.layer_depth > 0 ? settings.layer_depth / detector.attenuation_length_mm : 0;
  for (const Panel& panel : detector.panels) plan.panels.push_back(place_panel(panel));
  settings.has_nominal_index = !shot.pixels.boxes().empty() && shot.pixels.boxes()[0].nominal_index.has_value();
}

void plan_polarization(Settings& settings, const Beam& beam) {
  const Vec3 forward = unit(beam.direction);
  settings.beam = to_vector(forward);
  settings.is_polarized = beam.polarization;
  if (!beam.polarization) return;
  const Vec3 magnetic = unit(cross(beam.polarization_axis, forward));
  settings.magnetic = to_vector(magnetic);
  settings.electric = to_vector(cross(forward, magnetic));
  settings.polarization_fraction = beam.polarization_fraction;
}

void plan_table(Settings& settings, const StructureFactors::State& table) {
  settings.box = table.box;
  settings.atoms = table.atoms;
  settings.has_intensities = table.has_intensities;
  settings.sections.squares = table.squares;
  settings.sections.complex_parts = table.complex_parts;
  settings.sections.atoms = table.sites;
}

/// The largest |d − i| at a panel's corner.
double widest_scattering(const Plan& plan) {
  const Settings& settings = plan.settings;
  double widest = 1e-3;
  for (const PlacedPanel& panel : plan.panels) {
    for (const double fast : {0.0, settings.panel_width * settings.pixel_size}) {
      for (const double slow : {0.0, settings.panel_height * settings.pixel_size}) {
        const Vec3 corner = to_vec3(panel.origin) + fast * to_vec3(panel.fast) + slow * to_vec3(panel.slow);
        widest = std::max(widest, length(unit(corner) - to_vec3(settings.beam)));
      }
    }
  }
  return widest;
}

/// A band should stay near one reflection, and not be much longer than a peak is wide. The width comes in steps, so
/// that a small change of the crystal leaves the beam's buffer as it is.
double band_half_width(const Plan& plan, double scattering) {
  constexpr double widest_halo_band = 100;  // In v. A parabola over it loses 1e-12 of a halo's top to rounding.
  const Settings& settings = plan.settings;
  const double edge = std::max({settings.edges.x, settings.edges.y, settings.edges.z});
  double widest = std::min(0.8 * widest_band / settings.stretch, 0.2 / edge) / scattering;
  if (plan.halo_stretch > 0) widest = std::min(widest, widest_halo_band / (2 * plan.halo_stretch));
  return std::exp2(std::floor(4 * std::log2(widest)) / 4);
}

/// The share of a whole detector that screening leaves: the volume, in index space, of the tubes around the peaks.
double bright_share(const Scene& scene, double scattering) {
  const double peak_volume = std::abs(determinant(to_mat3(scene.bragg.shape)));
  double share = 0;
  for (int b = 0; b < scene.bands; ++b) {
    const Band& band = scene.band[b];
    const double radius =
        std::sqrt(scene.cut) + scene.stretch * (scene.mosaic_angle * scattering * band.inverse_wavelength + band.tilt);
    const double axis = 2 * scene.stretch * scattering * band.half_width;
    share = std::max(share, pi * radius * radius * (axis + 4 * radius / 3) / peak_volume);
  }
  return std::min(share, 1.0);
}

/// The band path's operations for one ray and orientation.
double band_flops(const Scene& scene, const Band& band) {
  const bool has_gradient = scene.combinations > 0;
  const double overhead = has_gradient ? 180 : 90;
  const double runs = band.count > 1 ? 1.5 : 1;
  double flops =
      scene.halo_peaks * std::pow(2 * scene.stencil + 1, 3) * runs * (overhead + (has_gradient ? 14 : 8) * band.count);
  if (!scene.has_bragg) return flops;
  if (scene.bragg_profile == Profile::fringes) return flops + overhead + (has_gradient ? 160 : 80) * band.count;
  const double step = band.is_divergent != 0 ? (has_gradient ? 40 : 22) : (has_gradient ? 15 : 12);
  flops += (scene.bragg_profile == Profile::broad_gaussian ? 2 : 1) * (overhead + step * band.nodes);
  return flops + (scene.has_band_curvatures ? 90 + 16 * band.nodes + 80 * scene.curvatures : 0);
}

void plan_cost(Plan& plan, const Shot& shot, double scattering) {
  const Scene scene = host_scene(plan, shot);
  const double segments = 1.0 * scene.oversample * scene.oversample * scene.layers * scene.angles * scene.blocks;
  const double sources = shot.beam.sources.size();
  double flops = 0;
  for (int b = 0; scene.has_band_pass && b < scene.bands; ++b) flops += segments * band_flops(scene, scene.band[b]);
  const double neighbours = std::pow(2 * scene.stencil + 1, 3);
  for (int p = scene.has_band_pass ? 1 : 0; p < scene.passes && !scene.has_band_curvatures; ++p) {
    const double shape = scene.shape == Shape::square ? 500 : 120;
    const double step = shape + 100 * scene.atoms + scene.pass[p].halos * (60 + 6 * neighbours);
    flops += segments * sources * step * (p == 0 ? 1 : 5);
  }
  plan.cost_of_bright_pixel = Cost::of_flops(flops);
  if (scene.has_dark_steps && scene.list == nullptr) flops *= bright_share(scene, scattering / 2);
  plan.cost_of_pixel = Cost::of_flops(flops + (scene.has_dark_steps ? 80.0 * scene.bands * scene.angles : 0));
}

}  // namespace

PlacedPanel place_panel(const Panel& panel) {
  const Vec3 fast = unit(panel.fast_axis);
  const Vec3 slow = unit(panel.slow_axis);
  Vec3 normal = unit(cross(fast, slow));
  if (dot(normal, panel.origin_mm) < 0) normal = -normal;
  const Vec3 angles = degree * panel.rotation_deg;
  const Mat3 about_normal = rotation(angles.x * normal);
  const Mat3 turn = about_normal * rotation(angles.y * fast) * rotation(angles.z * slow);
  const Vec3 pivot = panel.pivot_mm.value_or(panel.origin_mm);
  return {to_vector(pivot + turn * (panel.origin_mm - pivot) + panel.shift_mm),
          to_vector(turn * fast),
          to_vector(turn * slow),
          to_vector(turn * normal),
          to_vector(pivot + panel.shift_mm),
          to_matrix(degree * from_rows(normal, about_normal * fast, turn * slow))};
}

double distance_of(const PlacedPanel& panel) { return dot(to_vec3(panel.origin), to_vec3(panel.normal)); }

Plan make_plan(const Shot& shot, const Request& request) {
  Plan plan;
  Settings& settings = plan.settings;
  settings.has_spot_pass = takes_spot_path(shot, request);
  plan.sampling = settings.has_spot_pass ? Sampling{std::max(shot.detector.oversample, 1)} : choose_sampling(shot);
  plan_detector(plan, shot);
  plan_polarization(settings, shot.beam);
  plan_table(settings, *shot.structure_factors.state());
  plan_crystal(plan, shot, request);
  const double scattering = widest_scattering(plan);
  plan_spectrum(plan, shot.beam, band_half_width(plan, scattering));
  settings.mean_floor = request.mean_floor_photons;
  settings.normalisation = electron_radius_squared * 1e12 * shot.beam.fluence_per_um2 * shot.crystal.scale;
  if (settings.has_spot_pass) {
    plan_spots(plan, shot, longest_scattering(plan, scattering));
    return plan;
  }
  settings.normalisation /= 1.0 * settings.oversample * settings.oversample * settings.angles * settings.blocks;

  // Derivatives and likelihoods can cancel to far below their terms, and means divide by dim pixels. No bright pixel
  // bounds those, so they keep the widest cut.
  settings.depth = HUGE_VAL;
  set_cut(settings, widest_cut);
  if (settings.has_band_pass && settings.has_dark_steps && request.parameters.empty() && !request.means &&
      shot.observations.state() == nullptr) {
    lower_cut(plan, shot);
  }
  if (settings.has_band_pass && settings.has_bragg && settings.shape != Shape::square) plan_nodes(plan, scattering);
  if (settings.has_dark_steps) plan_screening(plan, shot);
  plan_cost(plan, shot, scattering);
  return plan;
}

Scene host_scene(const Plan& plan, const Shot& shot) {
  const StructureFactors::State& table = *shot.structure_factors.state();
  return {plan.settings,
          {plan.beam.bytes().data(), plan.crystal.bytes().data(), plan.panels.data(), table.rows.data(),
           table.values.data(), table.scale_factors.data(),
           shot.pixels.state() == nullptr ? nullptr : shot.pixels.state()->pixels.data()}};
}

Pixels::Params pixel_params(const Plan& plan, const Shot& shot, const Request& request, int room_steps) {
  Pixels::Params params{.settings = plan.settings,
                        .likelihood = {},
                        .first = 0,
                        .count = static_cast<std::uint32_t>(shot.pixel_count()),
                        .cost_of_one = plan.cost_of_pixel,
                        .keeps_image = request.image,
                        .keeps_derivatives = request.derivative_images};
  const Observations::State* const observed = shot.observations.state();
  if (observed == nullptr) return params;

  LikelihoodSettings& likelihood = params.likelihood;
  likelihood.readout_variance = observed->readout_sigma * observed->readout_sigma;
  const auto grown = [&](double room, double most) {
    return static_cast<std::int32_t>(std::min(std::ldexp(room, 2 * room_steps), most));
  };
  if (request.scale_gradient || request.scale_hessian) {
    const double channels = shot.beam.channels();
    const double keys = channels * shot.structure_factors.rows();
    params.settings.scale_slots = grown(2 * channels, keys);
    likelihood.terms_per_leaf = grown(4 * channels, keys);
    likelihood.first_panel_key = static_cast<std::int32_t>(keys);
  }
  for (std::size_t p = 0; p < request.parameters.size(); ++p) {
    if (is_per_panel(request.parameters[p])) likelihood.panel_columns[likelihood.panel_parameters++] = p;
  }
  likelihood.terms_per_leaf += likelihood.panel_parameters * grown(2, leaf_pixels);
  return params;
}

}  // namespace ewald::diffraction
