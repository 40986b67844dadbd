#include "runtime/io/cases/experiment_file.hpp"

#include "codelets/core/error.hpp"
#include "runtime/io/text/toml_table.hpp"

namespace ewald::pipeline {
namespace {

void refuse_in_sweep(const TomlTable& root, const TomlTable& table, std::string_view key) {
  if (root.has("sweep") && table.has(key)) table.fail(key, "this is for stills, and the file has a [sweep]");
}

void read_pair(const TomlTable& table, std::string_view key, int& first, int& second) {
  if (!table.has(key)) return;
  const std::vector<int> both = table.integers(key, 2);
  first = both[0];
  second = both[1];
}

void read_sweep(const TomlTable& root, Experiment& experiment) {
  const TomlTable table = root.table("sweep", {"step_deg", "start_deg", "axis", "volume_swing"});
  Experiment::Sweep& sweep = experiment.sweep;
  sweep.step_deg = table.real("step_deg");
  if (sweep.step_deg == 0) table.fail("step_deg", "it must not be 0; for stills, leave out [sweep]");
  table.read("start_deg", sweep.start_deg);
  table.read("axis", sweep.axis);
  table.read("volume_swing", sweep.volume_swing);
  experiment.beam.flux_spread = 0;  // A synchrotron is steady, unless the file says otherwise.
}

void read_crystals(const TomlTable& root, Experiment::Crystals& crystals) {
  const TomlTable table =
      root.table("crystals", {"size_um", "size_spread", "domain_size_A", "mosaic_spread_deg", "mosaic_blocks"});
  table.read("size_um", crystals.size_um);
  refuse_in_sweep(root, table, "size_spread");
  table.read("size_spread", crystals.size_spread);
  table.read("domain_size_A", crystals.domain_size);
  table.read("mosaic_spread_deg", crystals.mosaic_spread_deg);
  table.read("mosaic_blocks", crystals.mosaic_blocks);
}

void read_beam(const TomlTable& root, Experiment::Beam& beam) {
  const TomlTable table = root.table("beam", {"energy_eV", "energy_spread", "bandwidth", "energies", "divergence_mrad",
                                              "fluence_per_um2", "flux_spread"});
  table.read("energy_eV", beam.energy_ev);
  refuse_in_sweep(root, table, "energy_spread");
  table.read("energy_spread", beam.energy_spread);
  table.read("bandwidth", beam.bandwidth);
  table.read("energies", beam.energies);
  table.read("divergence_mrad", beam.divergence_mrad);
  table.read("fluence_per_um2", beam.fluence_per_um2);
  table.read("flux_spread", beam.flux_spread);
}

void read_detector(const TomlTable& root, Experiment::Detector& detector) {
  const TomlTable table = root.table(
      "detector", {"distance_mm", "pixel_size_mm", "size_px", "module_size_px", "gap_px", "beam_stop_mm",
                   "sensor_thickness_mm", "oversample", "read_noise_photons", "saturation_photons", "point_spread_um"});
  table.read("distance_mm", detector.distance_mm);
  table.read("pixel_size_mm", detector.pixel_size_mm);
  read_pair(table, "size_px", detector.width, detector.height);
  read_pair(table, "module_size_px", detector.module_width, detector.module_height);
  table.read("gap_px", detector.gap_px);
  table.read("beam_stop_mm", detector.beam_stop_mm);
  table.read("sensor_thickness_mm", detector.sensor_thickness_mm);
  table.read("oversample", detector.oversample);
  table.read("point_spread_um", detector.point_spread_um);
  table.read("read_noise_photons", detector.read_noise_photons);
  table.read("saturation_photons", detector.saturation_photons);
}

void read_defects(const TomlTable& root, Experiment::Defects& defects) {
  const TomlTable table =
      root.table("defects", {"ice_ring_photons", "ice_spots", "shadow_radius_mm", "arm_width_mm", "hot_pixels",
                             "beam_centre_error_px", "distance_error", "wavelength_error", "cell_error", "cell_spread",
                             "further_lattices", "further_volume", "decay_B_A2", "absorption", "dark_frames",
                             "spot_elongation", "halo_share", "slip_deg", "slip_frames"});
  table.read("ice_ring_photons", defects.ice_ring_photons);
  table.read("ice_spots", defects.ice_spots);
  table.read("shadow_radius_mm", defects.shadow_radius_mm);
  table.read("arm_width_mm", defects.arm_width_mm);
  table.read("hot_pixels", defects.hot_pixels);
  if (table.has("beam_centre_error_px")) {
    const std::vector<double> both = table.reals("beam_centre_error_px", 2);
    defects.beam_centre_error_fast_px = both[0];
    defects.beam_centre_error_slow_px = both[1];
  }
  table.read("distance_error", defects.distance_error);
  table.read("wavelength_error", defects.wavelength_error);
  table.read("cell_error", defects.cell_error);
  refuse_in_sweep(root, table, "cell_spread");
  table.read("cell_spread", defects.cell_spread);
  table.read("further_lattices", defects.further_lattices);
  table.read("further_volume", defects.further_volume);
  for (const char* key : {"decay_B_A2", "slip_deg", "slip_frames"}) {
    if (!root.has("sweep") && table.has(key)) table.fail(key, "this is for a [sweep]");
  }
  table.read("decay_B_A2", defects.decay_b);
  table.read("absorption", defects.absorption);
  read_pair(table, "dark_frames", defects.first_dark_frame, defects.last_dark_frame);
  table.read("spot_elongation", defects.spot_elongation);
  table.read("halo_share", defects.halo_share);
  table.read("slip_deg", defects.slip_deg);
  read_pair(table, "slip_frames", defects.first_slip_frame, defects.last_slip_frame);
}

}  // namespace

ExperimentFile read_experiment(const std::filesystem::path& file, const std::filesystem::path& model) {
  const TomlTable root(file, {"title", "model", "frames", "seed", "d_min_A", "anomalous", "solvent", "crystals", "beam",
                              "background", "detector", "sweep", "defects"});
  ExperimentFile read{.title = root.has("title") ? root.text("title") : "",
                      .model = model.empty() ? root.path("model") : model};
  Experiment& experiment = read.experiment;
  root.read("frames", experiment.frames);
  root.read("seed", experiment.seed);
  root.read("d_min_A", experiment.d_min);
  root.read("anomalous", experiment.anomalous);
  root.read("solvent", experiment.solvent);
  if (root.has("sweep")) read_sweep(root, experiment);
  read_crystals(root, experiment.crystals);
  read_beam(root, experiment.beam);
  const TomlTable background = root.table("background", {"air_photons", "solvent_photons"});
  background.read("air_photons", experiment.background.air_photons);
  background.read("solvent_photons", experiment.background.solvent_photons);
  read_detector(root, experiment.detector);
  read_defects(root, experiment.defects);
  try {
    experiment.validate();
  } catch (const InputError& error) {
    throw InputError(file.string() + ": " + error.what());
  }
  return read;
}

}  // namespace ewald::pipeline
