#include "runtime/pipeline/experiment.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "codelets/core/error.hpp"
#include "runtime/model/require.hpp"
#include "runtime/pipeline/readout.hpp"

namespace ewald::pipeline {

using model::require_within;

namespace {

void validate_defects(const Experiment::Defects& defects) {
  require_within("defects.ice_ring_photons", defects.ice_ring_photons, 0, 1e6);
  require_within("defects.ice_spots", defects.ice_spots, 0, 1e4);
  require_within("defects.shadow_radius_mm", defects.shadow_radius_mm, 0, 1e4);
  require_within("defects.arm_width_mm", defects.arm_width_mm, 0, 1e4);
  require_within("defects.hot_pixels", defects.hot_pixels, 0, 1e6);
  for (const double error : {defects.beam_centre_error_fast_px, defects.beam_centre_error_slow_px})
    require_within("defects.beam_centre_error_px", error, -1000, 1000);
  require_within("defects.distance_error", defects.distance_error, -0.5, 0.5);
  require_within("defects.wavelength_error", defects.wavelength_error, -0.5, 0.5);
  require_within("defects.cell_error", defects.cell_error, -0.5, 0.5);
  require_within("defects.cell_spread", defects.cell_spread, 0, 0.05);
  require_within("defects.further_lattices", defects.further_lattices, 0, 7);
  require_within("defects.further_volume", defects.further_volume, 0.001, 1);
  require_within("defects.decay_B_A2", defects.decay_b, 0, 1000);
  require_within("defects.absorption", defects.absorption, 0, 10);
  if (defects.first_dark_frame != 0 || defects.last_dark_frame != 0) {
    require_within("defects.dark_frames", defects.first_dark_frame, 1, 4e6);
    require_within("defects.dark_frames", defects.last_dark_frame, defects.first_dark_frame, 4e6);
  }
  require_within("defects.spot_elongation", defects.spot_elongation, 1, 10);
  require_within("defects.halo_share", defects.halo_share, 0, 0.9);
  require_within("defects.slip_deg", defects.slip_deg, 0, 10);
  require_within("defects.slip_frames", defects.first_slip_frame, 1, 4e6);
  require_within("defects.slip_frames", defects.last_slip_frame, defects.first_slip_frame, 4e6);
}

}  // namespace

void Experiment::validate() const {
  validate_defects(defects);
  require_within("frames", frames, 1, 4e6);
  require_within("seed", seed, 0, INT32_MAX);
  require_within("d_min_A", d_min, 0.3, 50);
  require_within("crystals.size_um", crystals.size_um, 0.001, 1e4);
  require_within("crystals.size_spread", crystals.size_spread, 0, 3);
  require_within("crystals.domain_size_A", crystals.domain_size, 10, 1e6);
  require_within("crystals.mosaic_spread_deg", crystals.mosaic_spread_deg, 0, 10);
  require_within("crystals.mosaic_blocks", crystals.mosaic_blocks, 2, 10000);
  if (crystals.mosaic_blocks % 2 != 0) throw InputError("crystals.mosaic_blocks: give an even number");
  require_within("beam.energy_eV", beam.energy_ev, 2000, 1e5);
  require_within("beam.energy_spread", beam.energy_spread, 0, 0.05);
  require_within("beam.bandwidth", beam.bandwidth, 0, 0.05);
  require_within("beam.energies", beam.energies, 1, 10000);
  require_within("beam.divergence_mrad", beam.divergence_mrad, 0, 20);
  require_within("beam.fluence_per_um2", beam.fluence_per_um2, 0, 1e20);
  require_within("beam.flux_spread", beam.flux_spread, 0, 3);
  require_within("background.air_photons", background.air_photons, 0, 1e6);
  require_within("background.solvent_photons", background.solvent_photons, 0, 1e6);
  require_within("detector.distance_mm", detector.distance_mm, 5, 1e5);
  require_within("detector.pixel_size_mm", detector.pixel_size_mm, 0.001, 10);
  for (const int edge : {detector.width, detector.height}) require_within("detector.size_px", edge, 16, 16384);
  for (const int edge : {detector.module_width, detector.module_height})
    require_within("detector.module_size_px", edge, 0, 16384);
  require_within("detector.gap_px", detector.gap_px, 0, 16384);
  require_within("detector.beam_stop_mm", detector.beam_stop_mm, 0, 1e4);
  require_within("detector.sensor_thickness_mm", detector.sensor_thickness_mm, 0.001, 10);
  require_within("detector.oversample", detector.oversample, 0, 16);
  require_within("detector.read_noise_photons", detector.read_noise_photons, 0, 1000);
  require_within("detector.saturation_photons", detector.saturation_photons, 1, Readout::max_saturation);
  require_within("detector.point_spread_um", detector.point_spread_um, 0,
                 1e3 * Readout::max_spread_px * detector.pixel_size_mm);
  if (!is_sweep()) return;
  require_within("sweep.step_deg", std::abs(sweep.step_deg), 0.002, 10);
  require_within("sweep.start_deg", sweep.start_deg, -3600, 3600);
  require_within("sweep.volume_swing", sweep.volume_swing, 0, 0.95);
  if (!std::isnormal(length(sweep.axis))) throw InputError("sweep.axis: give a direction");
}

std::pair<diffraction::ReflectionList, diffraction::ReflectionValues> Truth::reflections() const {
  const model::SpaceGroup& group = structure.space_group;
  diffraction::ReflectionList rows{.operations = group.point_group(), .friedel = factors.minus.empty()};
  std::ranges::transform(rows.operations, rows.operations.begin(), transposed);
  diffraction::ReflectionValues values{.are_intensities = true};
  for (std::size_t row = 0; row < factors.hkl.size(); ++row) {
    const model::Miller& hkl = factors.hkl[row];
    rows.indices.push_back(hkl);
    values.values.push_back(intensity(row, false));
    if (rows.friedel || group.is_centric(hkl)) continue;
    rows.indices.push_back({-hkl[0], -hkl[1], -hkl[2]});
    values.values.push_back(intensity(row, true));
  }
  return {std::move(rows), std::move(values)};
}

Truth truth_of(Engine& engine, density::Structure structure, const Experiment& experiment) {
  experiment.validate();
  density::Settings settings{.d_min = experiment.d_min};
  if (experiment.anomalous) settings.energy_ev = experiment.beam.energy_ev;
  if (experiment.solvent) settings.solvent = density::BulkSolvent{};
  return truth_of(engine, std::move(structure), settings);
}

Truth truth_of(Engine& engine, density::Structure structure, const density::Settings& settings) {
  Truth truth{std::move(structure), settings};
  const density::Calculator calculator(engine, truth.structure.cell, truth.structure.space_group, truth.settings);
  truth.factors = calculator.compute(truth.structure.atoms).get();
  return truth;
}

}  // namespace ewald::pipeline
