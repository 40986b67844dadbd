// A case's experiment, beam, crystal, scan and detector.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/io/cases/case_reader.hpp"
#include "runtime/io/cases/exposure_keys.hpp"

namespace ewald::simulate {

using namespace diffraction;

namespace {

constexpr int max_frames = 1'000'000;

/// In the library, 0 asks for automatic sampling. A file leaves the key out.
void read_sampling(const TomlTable& table, std::string_view key, int& count) {
  table.read(key, count);
  if (table.has(key) && count < 1)
    table.fail(key,
               fmt::format("{} is too few; give at least 1, or leave it out for as many as the peaks need", count));
}

}  // namespace

TomlTable CaseReader::experiment_table() const { return root_.table("experiment", {"file", "index", "image_range"}); }

const model::SpotModel* CaseReader::spot_model() const {
  return experiment_ != nullptr && experiment_->spot_model ? &*experiment_->spot_model : nullptr;
}

void CaseReader::read_experiment() {
  const TomlTable table = experiment_table();
  const std::filesystem::path file = input(table, "file");
  const auto experiments = load([&] { return side_files_.experiments(file); });
  int index = 0;
  table.read("index", index);
  if (index < 0 || static_cast<std::size_t>(index) >= experiments->value.size()) {
    table.fail("index", fmt::format("{} has {} experiments, counted from 0", file.string(), experiments->value.size()));
  }
  const model::Experiment& experiment = experiments->value[index];
  experiment_ = {experiments, &experiment};
  experiment_index_ = index;
  has_cell_ = experiment.crystal.has_value();
  try {
    case_.shot = diffraction::shot_of(experiment);
  } catch (const InputError& error) {
    table.fail("file", fmt::format("{}: {}", file.string(), error.what()));
  }
}

TomlTable CaseReader::beam_table() const {
  return root_.table("beam", {"wavelength_A", "energy_eV", "spectrum", "direction", "fluence_per_um2", "polarization",
                              "polarization_fraction", "polarization_axis", "wavelength_offset_A", "wavelength_scale",
                              "flux_per_s", "exposure_s", "photons", "size_um", "divergence_mrad"});
}

void CaseReader::read_beam() {
  const TomlTable table = beam_table();
  Beam& beam = case_.shot.beam;
  const std::string_view key = table.one_of({"wavelength_A", "energy_eV", "spectrum"}, experiment_ != nullptr);
  if (key == "wavelength_A" || key == "energy_eV") {
    if (const std::string slip = unit_slip(key, table.positive(key)); !slip.empty()) table.fail(key, slip);
  }
  if (key == "wavelength_A") beam.sources = {{.wavelength = table.positive(key)}};
  if (key == "energy_eV") beam.sources = {{.wavelength = angstrom_electronvolts / table.positive(key)}};
  if (key == "spectrum") {
    const std::filesystem::path file = input(table, key);
    beam.sources = load([&] { return side_files_.spectrum(file); }, List::sources)->value;
  }
  table.read("direction", beam.direction);
  if (table.has("divergence_mrad")) beam.divergence_mrad = table.one_or_two("divergence_mrad");
  table.read("polarization", beam.polarization);
  table.read("polarization_fraction", beam.polarization_fraction);
  table.read("polarization_axis", beam.polarization_axis);
  table.read("wavelength_offset_A", beam.wavelength_offset);
  table.read("wavelength_scale", beam.wavelength_scale);
}

TomlTable CaseReader::crystal_table() const {
  return root_.table("crystal", {"unit_cell", "orientation", "orientation_deg", "misset_deg", "basis_change", "shape",
                                 "ncells", "ncells_def", "ncells_prefactor", "sharpness", "scale", "d_min_A",
                                 "domain_size_A", "size_um", "b_factor_A2"});
}

void CaseReader::read_crystal() {
  const TomlTable table = crystal_table();
  Crystal& crystal = case_.shot.crystal;
  if (table.has("unit_cell")) std::ranges::copy(table.reals("unit_cell", 6), crystal.unit_cell.begin());
  has_cell_ = has_cell_ || table.has("unit_cell");
  const std::string_view key = table.one_of({"orientation", "orientation_deg"}, true);
  if (key == "orientation") crystal.orientation = table.matrix(key);
  if (key == "orientation_deg") crystal.orientation = rotation_xyz(table.vector(key));
  table.read("misset_deg", crystal.misset_deg);
  table.read("basis_change", crystal.basis_change);
  if (!(determinant(crystal.basis_change) > 0)) table.fail("basis_change", "its determinant is not positive");
  if (table.has("shape")) crystal.shape = static_cast<Shape>(table.choice("shape", {"gauss", "gauss_star", "square"}));
  // A domain size from DIALS is in cells of the experiment's own cell.
  const std::string_view size = table.one_of({"ncells", "domain_size_A"}, true);
  if (size.empty() && (table.has("basis_change") || crystal.ncells == Vec3{}))
    table.fail("ncells", "missing; give it, or domain_size_A");
  if (size == "ncells") crystal.ncells = table.one_or_three("ncells");
  if (!size.empty()) crystal.ncells_def = {};
  table.read("ncells_def", crystal.ncells_def);
  table.read("ncells_prefactor", crystal.ncells_prefactor);
  table.read("sharpness", crystal.sharpness);
  table.read("scale", crystal.scale);
  if (table.has("d_min_A")) crystal.d_min = table.real("d_min_A");
}

void CaseReader::read_what_needs_cell() {
  const TomlTable table = crystal_table();
  Shot& shot = case_.shot;
  if (table.has("domain_size_A")) {
    const auto [a, b, c, alpha, beta, gamma] = shot.crystal.unit_cell;
    const Mat3 edges = shot.crystal.basis_change * model::UnitCell{a, b, c, alpha, beta, gamma}.axes();
    const Vec3 cells = table.positive("domain_size_A") *
                       Vec3{1 / length(edges.row[0]), 1 / length(edges.row[1]), 1 / length(edges.row[2])};
    shot.crystal.ncells = shot.crystal.shape == Shape::square ? rounded(cells) : cells;
  }
  read_exposure();
  read_mosaic();
}

void CaseReader::read_exposure() {
  const TomlTable beam = beam_table(), crystal = crystal_table();
  const ExposureKeys keys(beam, crystal);
  Shot& shot = case_.shot;
  // A fit knows only the product of the fluence and the crystal's size.
  if (spot_model() != nullptr && keys.volume_um3 && !keys.fluence_per_um2)
    crystal.fail("size_um", "it replaces the experiment's fitted scale, so give the beam's flux_per_s or photons too");
  if (spot_model() != nullptr && keys.fluence_per_um2 && !keys.volume_um3 && !crystal.has("scale"))
    crystal.fail("size_um", "missing; the beam's photons replace the experiment's fitted scale");
  shot.beam.fluence_per_um2 = keys.fluence_per_um2.value_or(shot.beam.fluence_per_um2);
  if (keys.volume_um3) {
    const double factor = crystal.has("scale") ? shot.crystal.scale : 1;
    case_.naming_files([&] { shot.crystal.scale = factor * scale_of_volume(shot, *keys.volume_um3); });
  }
  case_.recording.background.incident_photons = keys.incident_photons.value_or(0);
  has_incident_photons_ = keys.incident_photons.has_value();
}

double CaseReader::listed_mosaic_spread() const {
  if (experiment_ == nullptr || !experiment_->crystal || spot_model() != nullptr) return 0;
  if (experiment_->crystal->mosaic) return experiment_->crystal->mosaic->spread_deg();
  return reads_scan_ ? std::numbers::sqrt3 * experiment_->profile.mosaicity : 0;
}

void CaseReader::read_mosaic() {
  const TomlTable table = root_.table("mosaic", {"spread_deg", "blocks", "file"});
  Shot& shot = case_.shot;
  const double listed = listed_mosaic_spread();
  if (!root_.has("mosaic") && !(listed > 0)) return;
  Mosaic mosaic{listed * Vec3{1, 1, 1}, {}};
  if (table.has("spread_deg") || !(listed > 0)) mosaic.spread_deg = table.one_or_three("spread_deg");
  const std::string_view key = table.one_of({"blocks", "file"}, true);
  shot.mosaic.reset();
  if (key.empty() && mosaic.spread_deg == Vec3{}) return;
  if (key == "file") {
    const std::filesystem::path file = input(table, "file");
    mosaic.blocks = load([&] { return side_files_.blocks(file); }, List::blocks)->value;
  } else if (key == "blocks") {
    const int count = table.integer("blocks");
    case_.naming_files([&] { mosaic.blocks = generated_blocks(count); });
  } else {
    case_.naming_files([&] { mosaic = gaussian_mosaic(shot, mosaic.spread_deg); });
  }
  shot.mosaic = std::move(mosaic);
}

void CaseReader::read_rotation() {
  const TomlTable table = root_.table("rotation", {"axis", "start_deg", "range_deg", "steps", "frames"});
  reads_scan_ = experiment_ != nullptr && experiment_->is_sweep() && !table.has("start_deg") && !table.has("range_deg");
  if (!reads_scan_ && experiment_table().has("image_range"))
    experiment_table().fail("image_range", "it needs a scan, and a case without start_deg and range_deg");
  if (!reads_scan_ && !root_.has("rotation")) return;
  Rotation& rotation = case_.shot.rotation.emplace();
  model::Sweep& sweep = case_.recording.sweep;
  if (reads_scan_) {
    if (table.has("frames")) table.fail("frames", "choose the frames of a scan by experiment.image_range");
    read_scan();
    rotation = {sweep.axis, sweep.start, sweep.step};
  }
  table.read("axis", rotation.axis);
  table.read("start_deg", rotation.start_deg);
  table.read("range_deg", rotation.range_deg);
  read_sampling(table, "steps", rotation.steps);
  table.read("frames", sweep.frames);
  if (sweep.frames < 1 || sweep.frames > max_frames)
    table.fail("frames", fmt::format("{} is not from 1 to {}", sweep.frames, max_frames));
  sweep = {unit(rotation.axis), {}, sweep.first_frame, sweep.frames, rotation.start_deg, rotation.range_deg};
}

void CaseReader::read_scan() {
  const model::Sweep& scan = experiment_->sweep;
  const TomlTable table = experiment_table(), crystal = crystal_table();
  const int last = scan.first_frame + scan.frames - 1;
  const std::vector<int> range =
      table.has("image_range") ? table.integers("image_range", 2) : std::vector{scan.first_frame, last};
  if (range[0] < scan.first_frame || range[1] < range[0] || range[1] > last)
    table.fail("image_range", fmt::format("give a first and a last frame from {} to {}", scan.first_frame, last));
  case_.recording.sweep = {scan.axis, {}, range[0], range[1] - range[0] + 1, scan.angle_at(range[0] - 1), scan.step};
  case_.shot.crystal.orientation = scan.mount * case_.shot.crystal.orientation;
  if (crystal.has("unit_cell") || crystal.has("orientation") || crystal.has("orientation_deg")) return;
  case_.recording.drift = experiment_->drift;
  for (Mat3& reciprocal : case_.recording.drift.reciprocals) reciprocal = scan.mount * reciprocal;
}

void CaseReader::read_frame_models() {
  Shot& shot = case_.shot;
  Recording& recording = case_.recording;
  case_.naming_files([&] { validate(shot); });
  advance_to_frame(shot, recording, 0);
  read_recording(root_, shot, experiment_ != nullptr ? experiment_->detector.get() : nullptr, recording);
  case_.naming_files([&] {
    recording.background.validate();
    recording.readout.validate(shot.detector.pixel_size_mm);
  });
  if (recording.background.water_um + recording.background.air_mm > 0 && !has_incident_photons_)
    root_.fail("background", "it needs the beam's size_um, and its flux_per_s, photons or fluence_per_um2");
  const bool is_recorded = root_.has("background") || root_.has("readout") || likelihood_table().has("frame");
  if (spot_model() != nullptr && !detector_table().has("panel")) {
    raise_header_to_surface(shot.detector, recording);
  } else if (is_recorded) {
    sink_to_mean_depth(shot.detector, recording);
  }
}

TomlTable CaseReader::detector_table() const {
  return root_.table("detector", {"pixel_size_mm", "panel_size_px", "oversample", "solid_angle", "sensor_thickness_mm",
                                  "attenuation_length_mm", "sensor_layers", "panel"});
}

void CaseReader::read_detector() {
  const TomlTable table = detector_table();
  Detector& detector = case_.shot.detector;
  const auto wants = [&](std::string_view key) { return table.has(key) || experiment_ == nullptr; };
  if (wants("pixel_size_mm")) detector.pixel_size_mm = table.real("pixel_size_mm");
  if (wants("panel_size_px")) {
    const std::vector<int> size = table.integers("panel_size_px", 2);
    detector.panel_width = size[0];
    detector.panel_height = size[1];
  }
  read_sampling(table, "oversample", detector.oversample);
  if (table.has("solid_angle")) {
    detector.solid_angle =
        static_cast<SolidAngle>(table.choice("solid_angle", {"subpixel", "pixel", "inverse_square"}));
  }
  table.read("sensor_thickness_mm", detector.sensor_thickness_mm);
  if (table.has("attenuation_length_mm") || (detector.sensor_thickness_mm > 0 && detector.attenuation_length_mm == 0)) {
    detector.attenuation_length_mm = table.positive("attenuation_length_mm");
  }
  if (detector.sensor_thickness_mm == 0) detector.sensor_layers = 1;
  table.read("sensor_layers", detector.sensor_layers);
  // A fit's panels lie as deep as its own layers absorb.
  if (spot_model() != nullptr && table.has("sensor_layers") && detector.sensor_layers > 0)
    detector.panels = layered_detector(*experiment_->detector, detector.sensor_layers).panels;
  if (!wants("panel")) return;
  detector.panels.clear();
  for (const TomlTable& given :
       table.tables("panel", {"origin_mm", "fast_axis", "slow_axis", "rotation_deg", "pivot_mm", "shift_mm"})) {
    Panel& panel = detector.panels.emplace_back();
    panel.origin_mm = given.vector("origin_mm");
    given.read("fast_axis", panel.fast_axis);
    given.read("slow_axis", panel.slow_axis);
    given.read("rotation_deg", panel.rotation_deg);
    if (given.has("pivot_mm")) panel.pivot_mm = given.vector("pivot_mm");
    given.read("shift_mm", panel.shift_mm);
  }
}

}  // namespace ewald::simulate
