#include "runtime/pipeline/beamline.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/engine/reduction.hpp"
#include "runtime/model/principal_axes.hpp"
#include "runtime/pipeline/background.hpp"
#include "runtime/pipeline/defects.hpp"
#include "runtime/pipeline/readout.hpp"
#include "runtime/pipeline/shot_random.hpp"

namespace ewald::pipeline {
namespace {

/// Even steps over ±2 widths of a Gaussian. Stills have the jitter and the spikes of a free-electron laser.
std::vector<diffraction::Source> spectrum_of(const Experiment& experiment, ShotRandom& random) {
  const Experiment::Beam& beam = experiment.beam;
  const bool is_steady = experiment.is_sweep();
  const double centre = beam.energy_ev * (is_steady ? 1 : random.factor(beam.energy_spread));
  std::vector<diffraction::Source> sources;
  for (int i = 0; i < beam.energies; ++i) {
    const double widths = 4 * (i + 0.5) / beam.energies - 2;
    sources.push_back({.wavelength = diffraction::angstrom_electronvolts / (centre * (1 + widths * beam.bandwidth)),
                       .weight = (is_steady ? 1 : -std::log(random.uniform())) * std::exp(-widths * widths / 2)});
  }
  return sources;
}

/// A peak is exp(−falloff ‖N δ‖²) at the offset δ from its indices, as for the shape "gauss_star".
constexpr double falloff = 3.8;

/// The standard deviation of a domain's peak, in Å⁻¹.
double peak_width(const Experiment& experiment) {
  return 1 / (std::sqrt(2 * falloff) * experiment.crystals.domain_size);
}

/// The same across the beam. A tilted ray shifts the scattering vector that way, so divergence takes no further
/// sources.
double width_across_beam(const Experiment& experiment) {
  const double wavenumber = experiment.beam.energy_ev / diffraction::angstrom_electronvolts;
  return std::hypot(peak_width(experiment), 1e-3 * experiment.beam.divergence_mrad * wavenumber);
}

/// Subpixels of 1.82 widths sum a Gaussian to half a percent.
int oversample_for(const Experiment& experiment) {
  const Experiment::Detector& detector = experiment.detector;
  if (detector.oversample > 0) return detector.oversample;
  const double wavelength = diffraction::angstrom_electronvolts / experiment.beam.energy_ev;
  const double needed =
      std::ceil(detector.pixel_size_mm / (1.82 * width_across_beam(experiment) * wavelength * detector.distance_mm));
  if (needed <= 16) return static_cast<int>(needed);
  throw InputError(
      "the peaks are too narrow for 16 x 16 subpixels; give a beam.divergence_mrad, or a smaller "
      "crystals.domain_size_A");
}

/// N, for a crystal with these axes in the laboratory.
Mat3 cells_of_domain(const Experiment& experiment, const Mat3& axes, double widening) {
  const double along = std::pow(peak_width(experiment), 2), across = std::pow(width_across_beam(experiment), 2);
  const double stretched = across * std::pow(experiment.defects.spot_elongation, 2);
  const Mat3 covariance = widening * widening * from_rows({stretched, 0, 0}, {0, across, 0}, {0, 0, along});
  return model::map_eigenvalues(2 * falloff * (axes * covariance * transposed(axes)),
                                [](double x) { return 1 / std::sqrt(x); });
}

/// Steps of 1.6 widths sum a Gaussian to a thousandth.
diffraction::Rotation rotation_during(const Experiment& experiment, const model::Sweep& sweep, std::size_t frame) {
  const double range = std::abs(sweep.step);
  const double widths = range * degree / experiment.d_min / peak_width(experiment);
  return {sweep.axis, sweep.angle_at(static_cast<double>(frame) + 0.5) - range / 2, range,
          static_cast<int>(std::ceil(widths / 1.6))};
}

Readout readout_of(const Experiment& experiment) {
  const Experiment::Detector& given = experiment.detector;
  return {experiment.seed, given.point_spread_um, given.read_noise_photons, given.saturation_photons};
}

model::Panel panel_of(const Experiment& experiment) {
  const Experiment::Detector& given = experiment.detector;
  const double pixel = given.pixel_size_mm;
  model::Panel panel{.name = "Panel",
                     .origin = {-pixel * given.width / 2, pixel * given.height / 2, -given.distance_mm},
                     .pixel_fast = pixel,
                     .pixel_slow = pixel,
                     .width = given.width,
                     .height = given.height,
                     .material = "Si",
                     .thickness = given.sensor_thickness_mm,
                     .mu = model::attenuation("Si", diffraction::angstrom_electronvolts / experiment.beam.energy_ev),
                     .parallax = true};
  readout_of(experiment).describe(panel);
  return panel;
}

model::Panel as_reported(model::Panel panel, const Experiment::Defects& defects) {
  panel.origin = panel.position(-defects.beam_centre_error_fast_px, -defects.beam_centre_error_slow_px);
  panel.origin.z *= 1 + defects.distance_error;
  return panel;
}

/// The model samples a layer at its top, so its one layer starts at the mean depth of absorption.
diffraction::Detector simulated(const model::Panel& panel, int oversample) {
  const double depth = diffraction::mean_depth(panel.mu, panel.thickness);
  return {.pixel_size_mm = panel.pixel_fast,
          .panel_width = panel.width,
          .panel_height = panel.height,
          .oversample = oversample,
          .sensor_thickness_mm = panel.thickness,
          .attenuation_length_mm = 1 / panel.mu,
          .panels = {{.origin_mm = panel.origin - Vec3{0, 0, depth}}}};
}

/// Air scatters evenly, and water in one ring. Negative where the detector is blind.
Array<float> background_of(Engine& engine, const Experiment& experiment, model::Panel panel) {
  constexpr double ring_inv_d = 1 / 3.2, ring_sigma = 0.06;  // Å⁻¹
  const Experiment::Detector& given = experiment.detector;
  for (int x = given.module_width; x > 0 && x < panel.width; x += given.module_width + given.gap_px)
    panel.mask.push_back({x, 0, x + given.gap_px, panel.height});
  for (int y = given.module_height; y > 0 && y < panel.height; y += given.module_height + given.gap_px)
    panel.mask.push_back({0, y, panel.width, y + given.gap_px});
  panel.thickness = 0;  // The experiment states photons that are recorded.
  const model::Beam beam{.wavelength = diffraction::angstrom_electronvolts / experiment.beam.energy_ev,
                         .polarization_fraction = 1};
  const double pixel_steradians = std::pow(given.pixel_size_mm / given.distance_mm, 2);
  return background_photons(engine, {{panel}}, beam, given.beam_stop_mm, [&](double inv_d) {
    const double ring = std::exp(-std::pow((inv_d - ring_inv_d) / ring_sigma, 2) / 2);
    return (experiment.background.air_photons + experiment.background.solvent_photons * ring) / pixel_steradians;
  });
}

}  // namespace

Beamline::Beamline(Engine& engine, const Experiment& experiment, const Truth& truth)
    : engine_(&engine),
      experiment_(experiment),
      cell_(truth.structure.cell),
      space_group_(truth.structure.space_group),
      simulator_(engine) {
  experiment.validate();
  const model::Panel panel = panel_of(experiment);
  detector_ = std::make_shared<const model::Detector>(model::Detector{{panel}});
  background_ = background_of(engine, experiment, panel);
  reported_detector_ = detector_;
  if (experiment.has_defects()) {
    reported_detector_ =
        std::make_shared<const model::Detector>(model::Detector{{as_reported(panel, experiment.defects)}});
    transmission_ = transmission_of(engine, experiment, panel);
    transmission_buffer_ = engine.constant(transmission_, "transmission");
    add_steady_defects(experiment, panel, transmission_.span(), background_.span());
  }
  background_buffer_ = engine.constant(background_, "background");

  const Experiment::Crystals& crystals = experiment.crystals;
  usual_shot_.beam.polarization_fraction = 2 * model::Beam{}.polarization_fraction - 1;
  usual_shot_.crystal.sharpness = falloff * 0.63 / 2;
  if (crystals.mosaic_spread_deg > 0) {
    usual_shot_.mosaic = {crystals.mosaic_spread_deg * Vec3{1, 1, 1},
                          diffraction::generated_blocks(crystals.mosaic_blocks)};
  }
  usual_shot_.detector = simulated(panel, oversample_for(experiment));
  const auto [rows, values] = truth.reflections();
  usual_shot_.structure_factors = {engine, rows, values};
}

Exposure Beamline::exposure(std::size_t frame) const {
  const Experiment::Crystals& crystals = experiment_.crystals;
  ShotRandom random(experiment_.seed, frame);
  Exposure shot{.flux = random.factor(experiment_.beam.flux_spread), .volume_um3 = std::pow(crystals.size_um, 3)};
  if (experiment_.is_sweep()) {
    const double angle = sweep().angle_at(static_cast<double>(frame) + 0.5) * degree;
    shot.volume_um3 *= 1 + experiment_.sweep.volume_swing * std::sin(2 * angle);
    shot.orientation = ShotRandom(experiment_.seed, UINT32_MAX).orientation();
    if (experiment_.defects.slip_deg > 0) shot.orientation = slip_on(experiment_, frame) * shot.orientation;
  } else {
    shot.volume_um3 *= std::pow(random.factor(crystals.size_spread), 3);
    shot.orientation = random.orientation();
  }
  const Experiment::Defects& defects = experiment_.defects;
  if (const auto number = static_cast<int>(frame) + 1;
      number >= defects.first_dark_frame && number <= defects.last_dark_frame)
    shot.volume_um3 = 0;
  shot.spectrum = spectrum_of(experiment_, random);
  shot.crystal = {cell_on(experiment_, frame, cell_, space_group_).axes() * transposed(shot.orientation), space_group_,
                  model::Mosaic::of_spread(crystals.domain_size, crystals.mosaic_spread_deg)};
  shot.beam.wavelength = diffraction::Beam{.sources = shot.spectrum}.mean_wavelength();
  return shot;
}

model::Experiment Beamline::true_experiment(std::size_t frame) const {
  const Exposure shot = exposure(frame);
  return {shot.beam, detector_, sweep(), shot.crystal};
}

model::Beam Beamline::reported_beam(std::size_t frame) const {
  model::Beam beam = exposure(frame).beam;
  beam.wavelength *= 1 + experiment_.defects.wavelength_error;
  return beam;
}

Buffer<double> Beamline::add_lattice(Item& item, diffraction::Shot shot, const Mat3& turn, double volume_um3,
                                     double widening) const {
  const auto [a, b, c, alpha, beta, gamma] = shot.crystal.unit_cell;
  Mat3 axes = model::UnitCell{a, b, c, alpha, beta, gamma}.axes() * transposed(shot.crystal.orientation);
  if (shot.rotation) axes = axes * transposed(turn);
  const Mat3 cells = cells_of_domain(experiment_, axes, widening);
  shot.crystal.ncells = {cells.row[0].x, cells.row[1].y, cells.row[2].z};
  shot.crystal.ncells_def = {cells.row[0].y, cells.row[1].z, cells.row[0].z};
  shot.crystal.scale = 1e12 * volume_um3 / determinant(axes) / determinant(cells);  // Domains in the beam.
  return simulator_.add_image(item, shot);
}

Buffer<double> Beamline::add_crystals(Item& item, std::size_t frame, const Exposure& own) const {
  constexpr double halo_widening = 2;
  const Experiment::Defects& defects = experiment_.defects;
  diffraction::Shot shot = usual_shot_;
  shot.beam.sources = own.spectrum;
  shot.beam.fluence_per_um2 = own.flux * experiment_.beam.fluence_per_um2;
  const model::UnitCell cell = cell_on(experiment_, frame, cell_, space_group_);
  shot.crystal.unit_cell = {cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma};
  Mat3 turn;
  if (experiment_.is_sweep()) {
    const diffraction::Rotation& during = shot.rotation.emplace(rotation_during(experiment_, sweep(), frame));
    turn = rotation((during.start_deg + during.range_deg / 2) * degree * during.axis);
  }

  std::vector<Buffer<double>> parts;
  const auto add = [&](const Mat3& orientation, double volume_um3) {
    shot.crystal.orientation = orientation;
    parts.push_back(add_lattice(item, shot, turn, volume_um3 * (1 - defects.halo_share), 1));
    if (defects.halo_share > 0)
      parts.push_back(add_lattice(item, shot, turn, volume_um3 * defects.halo_share, halo_widening));
  };
  add(own.orientation, own.volume_um3);
  for (const Mat3& orientation : further_orientations(experiment_, frame))
    add(orientation, own.volume_um3 * defects.further_volume);
  Buffer<double> image = parts[0];
  if (parts.size() > 1) {
    image = engine_->temporary<double>(background_.size(), "lattices");
    sum_leaves(item, parts, image);
  }
  if (experiment_.has_defects()) {
    item.submit<Attenuate>(attenuation_on(experiment_, detector_->panels[0], frame, turn * own.orientation),
                           transmission_buffer_, image);
  }
  return image;
}

void Beamline::expose(Item& item, std::size_t frame, const Buffer<std::int32_t>& pixels) const {
  const Exposure own = exposure(frame);
  const model::Panel& panel = detector_->panels[0];
  Buffer<const float> background = background_buffer_;
  if (experiment_.defects.ice_spots > 0) {
    std::vector<float> icy(background_.begin(), background_.end());
    add_ice_spots(experiment_, panel, frame, transmission_.span(), icy);
    background = item.copy_in<float>(icy, "background");
  }
  add_readout(item, readout_of(experiment_), panel, frame, {add_crystals(item, frame, own), background, own.flux},
              pixels);
}

Buffer<std::int32_t> Beamline::add_frame(Item& item, std::size_t frame) const {
  Buffer<std::int32_t> pixels = engine_->temporary<std::int32_t>(background_.size(), "frame");
  expose(item, frame, pixels);
  return pixels;
}

Future<Array<std::int32_t>> Beamline::frame(std::size_t frame) const {
  Item item(*engine_);
  const Array<std::int32_t> pixels = engine_->array<std::int32_t>(background_.size());
  expose(item, frame, item.output(pixels, "frame_for_host"));
  return item.finish([pixels] { return Array<std::int32_t>(pixels); });
}

model::Sweep Beamline::sweep() const {
  const Experiment::Sweep& given = experiment_.sweep;
  return {.axis = unit(given.axis), .frames = experiment_.frames, .start = given.start_deg, .step = given.step_deg};
}

std::vector<std::uint8_t> Beamline::mask() const { return blind_pixels(background_.span()); }

}  // namespace ewald::pipeline
