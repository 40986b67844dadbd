#include "runtime/io/cases/case_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "runtime/io/cases/exposure_keys.hpp"
#include "runtime/io/cases/observed_frame.hpp"
#include "runtime/io/cases/working_cell.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/toml_table.hpp"

namespace ewald::simulate {
namespace {

using namespace diffraction;
using List = RowError::List;

constexpr int max_frames = 1'000'000;

void require_cheap_to_read_twice(const std::filesystem::path& file) {
  constexpr std::uintmax_t max_bytes = 2 << 20;
  std::error_code no_size;  // As of a pipe, which then counts as huge.
  if (std::filesystem::file_size(file, no_size) > max_bytes) throw InputError("it is not worth an estimate");
}

/// In the library, 0 asks for automatic sampling. A file leaves the key out.
void read_sampling(const TomlTable& table, std::string_view key, int& count) {
  table.read(key, count);
  if (table.has(key) && count < 1)
    table.fail(key,
               fmt::format("{} is too few; give at least 1, or leave it out for as many as the peaks need", count));
}

class CaseReader {
 public:
  /// `text`, if there is one, stands for the file's.
  CaseReader(const std::filesystem::path& file, SideFiles& side_files, const auto&... text)
      : root_(file, text...,
              {"title", "experiment", "beam", "crystal", "mosaic", "rotation", "structure_factors", "diffuse",
               "detector", "background", "readout", "pixels", "derivatives", "output", "likelihood"}),
        side_files_(side_files),
        case_{.file = file, .inputs = {file}} {}

  bool waits_for_engine() const { return structure_factor_table().has("model") || likelihood_table().has("frame"); }

  Case read() && {
    read_all_but_tables();
    read_structure_factors();
    if (!has_cell_) root_.fail("crystal.unit_cell", "missing");
    read_what_needs_cell();
    apply_b_factor();
    if (root_.has("diffuse")) read_diffuse();
    if (root_.has("pixels")) read_pixels();
    read_frame_models();
    if (root_.has("likelihood")) read_likelihood();
    case_.naming_files([&] { validate(case_.shot, case_.request); });
    return std::move(case_);
  }

  double core_seconds(bool of_all_frames) && {
    constexpr int usual_heavy_atoms = 10;
    constexpr std::size_t usual_refl_pixels = 100'000;
    is_estimate_ = true;
    read_all_but_tables();
    if (!has_cell_) case_.shot.crystal.unit_cell = {100, 100, 100, 90, 90, 90};  // It matters little.
    read_what_needs_cell();
    if (root_.has("diffuse")) read_diffuse();
    TableSizes sizes{.heavy_atoms = structure_factor_table().has("heavy_atoms") ? usual_heavy_atoms : 0};
    if (root_.has("pixels")) {
      const auto [file, are_boxes] = pixel_file();
      sizes.listed_pixels = names_refl(file) ? usual_refl_pixels : count_pixels(file, are_boxes, case_.shot.detector);
    }
    return diffraction::core_seconds(case_.shot, case_.request, sizes) *
           (of_all_frames ? case_.recording.sweep.frames : 1);
  }

 private:
  void read_all_but_tables() {
    if (root_.has("title")) case_.title = root_.text("title");
    if (root_.has("experiment")) read_experiment();
    for (const char* table : {"beam", "crystal", "structure_factors", "detector"}) {
      const bool is_implied = experiment_ != nullptr && std::string_view(table) != "structure_factors";
      if (!root_.has(table) && !is_implied) root_.fail(table, fmt::format("the table [{}] is missing", table));
    }
    read_beam();
    read_detector();
    case_.naming_files([&] { validate({}, case_.shot.detector); });  // Before long side files are read.
    read_request();
    read_crystal();
    read_rotation();
  }

  std::filesystem::path input(const TomlTable& table, std::string_view key) {
    const std::filesystem::path file = table.path(key);
    if (is_estimate_) require_cheap_to_read_twice(file);
    return case_.inputs.emplace_back(file);
  }

  /// Reads a side file, whose own messages name only that file, and notes where its rows came from.
  template <class F>
  auto load(const F& read, std::optional<List> list = std::nullopt) {
    decltype(read()) content;
    case_.naming_files([&] { content = read(); });
    if (list) case_.origins[*list] = std::shared_ptr<const RowOrigin>(content, &content->origin);
    return content;
  }

  TomlTable experiment_table() const { return root_.table("experiment", {"file", "index", "image_range"}); }

  const model::SpotModel* spot_model() const {
    return experiment_ != nullptr && experiment_->spot_model ? &*experiment_->spot_model : nullptr;
  }

  void read_experiment() {
    const TomlTable table = experiment_table();
    const std::filesystem::path file = input(table, "file");
    const auto experiments = load([&] { return side_files_.experiments(file); });
    int index = 0;
    table.read("index", index);
    if (index < 0 || static_cast<std::size_t>(index) >= experiments->value.size()) {
      table.fail("index",
                 fmt::format("{} has {} experiments, counted from 0", file.string(), experiments->value.size()));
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

  TomlTable beam_table() const {
    return root_.table("beam", {"wavelength_A", "energy_eV", "spectrum", "direction", "fluence_per_um2", "polarization",
                                "polarization_fraction", "polarization_axis", "wavelength_offset_A", "wavelength_scale",
                                "flux_per_s", "exposure_s", "photons", "size_um", "divergence_mrad"});
  }

  void read_beam() {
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

  TomlTable crystal_table() const {
    return root_.table("crystal", {"unit_cell", "orientation", "orientation_deg", "misset_deg", "basis_change", "shape",
                                   "ncells", "ncells_def", "ncells_prefactor", "sharpness", "scale", "d_min_A",
                                   "domain_size_A", "size_um", "b_factor_A2"});
  }

  void read_crystal() {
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
    if (table.has("shape"))
      crystal.shape = static_cast<Shape>(table.choice("shape", {"gauss", "gauss_star", "square"}));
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

  /// The sizes of the domains and the crystal, and the mosaic.
  void read_what_needs_cell() {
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

  void read_exposure() {
    const TomlTable beam = beam_table(), crystal = crystal_table();
    const ExposureKeys keys(beam, crystal);
    Shot& shot = case_.shot;
    // A fit knows only the product of the fluence and the crystal's size.
    if (spot_model() != nullptr && keys.volume_um3 && !keys.fluence_per_um2)
      crystal.fail("size_um",
                   "it replaces the experiment's fitted scale, so give the beam's flux_per_s or photons too");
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

  /// In degrees, or 0. A sweep's rocking width is the turn about one axis.
  double listed_mosaic_spread() const {
    if (experiment_ == nullptr || !experiment_->crystal || spot_model() != nullptr) return 0;
    if (experiment_->crystal->mosaic) return experiment_->crystal->mosaic->spread_deg();
    return reads_scan_ ? std::numbers::sqrt3 * experiment_->profile.mosaicity : 0;
  }

  void read_mosaic() {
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
    } else {
      const int stated = key.empty() ? 0 : table.integer("blocks");
      const double widest = std::max({mosaic.spread_deg.x, mosaic.spread_deg.y, mosaic.spread_deg.z});
      case_.naming_files(
          [&] { mosaic.blocks = generated_blocks(key.empty() ? mosaic_blocks_for(shot, widest) : stated); });
    }
    shot.mosaic = std::move(mosaic);
  }

  void apply_b_factor() {
    double b_factor = spot_model() != nullptr ? spot_model()->b_factor : 0;
    crystal_table().read("b_factor_A2", b_factor);
    if (b_factor == 0) return;
    Shot& shot = case_.shot;
    const auto [a, b, c, alpha, beta, gamma] = shot.crystal.unit_cell;
    const Mat3 reciprocal = inverse(shot.crystal.basis_change * model::UnitCell{a, b, c, alpha, beta, gamma}.axes());
    case_.naming_files([&] {
      shot.structure_factors = shot.structure_factors.with_b_factor(side_files_.engine(), reciprocal, b_factor);
    });
  }

  /// The experiment's scan, unless the case has angles of its own.
  void read_rotation() {
    const TomlTable table = root_.table("rotation", {"axis", "start_deg", "range_deg", "steps", "frames"});
    reads_scan_ =
        experiment_ != nullptr && experiment_->is_sweep() && !table.has("start_deg") && !table.has("range_deg");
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

  void read_scan() {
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

  void read_frame_models() {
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

  static std::vector<Mat3> read_point_group(const TomlTable& table) {
    const std::vector<std::string_view> names = point_group_names();
    return point_group(names[table.choice("point_group", names)]);
  }

  model::SpaceGroup read_space_group(const TomlTable& table) const {
    const std::string name = table.text_or_digits("space_group");
    const auto [a, b, c, alpha, beta, gamma] = case_.shot.crystal.unit_cell;
    try {
      return has_cell_ ? model::SpaceGroup::from_name(name, {a, b, c, alpha, beta, gamma})
                       : model::SpaceGroup::from_name(name);
    } catch (const InputError& error) {
      table.fail("space_group", error.what());
    }
  }

  void read_symmetry(const TomlTable& table, ReflectionSource& source) const {
    const Mat3& basis_change = case_.shot.crystal.basis_change;
    if (io::is_structure_factor_file(source.file)) {
      for (const char* key : {"point_group", "friedel"}) {
        if (table.has(key)) table.fail(key, "an MTZ or mmCIF file has its own; leave this out");
      }
      if (table.has("space_group")) source.columns.space_group = read_space_group(table).name();
      source.basis_change = basis_change;
      return;
    }
    table.read("friedel", source.friedel);
    const std::string_view key = table.one_of({"point_group", "space_group"}, true);
    if (key == "point_group") source.operations = read_point_group(table);
    if (key == "space_group") {
      std::vector<Mat3> operations = read_space_group(table).point_group();
      std::ranges::transform(operations, operations.begin(), transposed);
      case_.naming_files([&] { source.operations = in_working_cell(operations, basis_change); });
    }
  }

  TomlTable structure_factor_table() const {
    return root_.table("structure_factors",
                       {"file", "default_value", "point_group", "space_group", "friedel", "heavy_atoms", "columns",
                        "phase_column", "model", "anomalous", "solvent"});
  }

  void read_model_keys(const TomlTable& table, ReflectionSource& source) {
    constexpr double resolution_step = 0.05;  // Å. Shots of nearly one geometry then share their table.
    for (const char* key : {"point_group", "space_group", "friedel", "heavy_atoms", "default_value"}) {
      if (table.has(key)) table.fail(key, "a model decides this; leave it out");
    }
    const Shot& shot = case_.shot;
    source.file = input(table, "model");
    source.basis_change = shot.crystal.basis_change;
    density::Settings& settings = source.of_model.emplace();
    // A peak that lies just past a corner still reaches it.
    case_.naming_files([&] {
      settings.d_min = resolution_step * (std::ceil(finest_resolution(shot.beam, shot.detector) / resolution_step) - 2);
    });
    settings.d_min = std::max(settings.d_min, shot.crystal.d_min.value_or(0));
    if (table.has("anomalous") && table.flag("anomalous"))
      settings.energy_ev = angstrom_electronvolts / shot.beam.mean_wavelength();
    if (table.has("solvent") && table.flag("solvent")) settings.solvent.emplace();
  }

  void read_structure_factors() {
    const TomlTable table = structure_factor_table();
    ReflectionSource source;
    source.channels = case_.shot.beam.channels();
    const std::string_view file_key = table.one_of({"file", "model"}, true);
    if (file_key == "file") source.file = input(table, "file");
    if (table.has("heavy_atoms")) source.heavy_atoms = input(table, "heavy_atoms");
    if (file_key == "model") read_model_keys(table, source);
    if (file_key != "model") read_symmetry(table, source);
    for (const char* key : {"anomalous", "solvent"}) {
      if (!source.of_model && table.has(key)) table.fail(key, "this is for a model");
    }
    table.read("default_value", source.default_value);
    if (table.has("columns")) source.columns.values = table.texts("columns");
    if (table.has("phase_column")) source.columns.phase = table.text("phase_column");
    for (const char* key : {"columns", "phase_column"}) {
      if ((source.of_model || !io::is_structure_factor_file(source.file)) && table.has(key))
        table.fail(key, "this is for an MTZ or mmCIF file");
    }

    const Shared<LoadedReflections> read = load([&] { return side_files_.structure_factors(source); });
    case_.table = {read, &read->value};
    case_.shot.structure_factors = read->value.factors;
    const std::array<double, 6>& own_cell = read->value.unit_cell;
    if (own_cell[0] == 0) return;
    std::array<double, 6>& cell = case_.shot.crystal.unit_cell;
    if (!std::exchange(has_cell_, true)) cell = own_cell;
    if (!are_isomorphous(own_cell, cell)) {
      table.fail(file_key,
                 fmt::format("its cell ({:.5g}) is not the crystal's ({:.5g}); reindex one of them to the other's axes",
                             fmt::join(own_cell, " "), fmt::join(cell, " ")));
    }
  }

  void read_diffuse() {
    const TomlTable table = root_.table(
        "diffuse", {"gamma_A", "gamma_cells", "sigma_A", "principal_axes", "point_group", "stencil", "scale", "bragg"});
    Diffuse& diffuse = case_.shot.diffuse.emplace();
    const std::string_view key = table.one_of({"gamma_A", "gamma_cells"});
    diffuse.gamma = table.one_or_three(key);
    diffuse.gamma_in_cells = key == "gamma_cells";
    diffuse.sigma = table.one_or_three("sigma_A");
    table.read("principal_axes", diffuse.principal_axes);
    if (case_.table) diffuse.operations = case_.table->crystal_operations;
    if (table.has("point_group")) diffuse.operations = read_point_group(table);
    table.read("stencil", diffuse.stencil);
    table.read("scale", diffuse.scale);
    table.read("bragg", diffuse.bragg);
  }

  TomlTable detector_table() const {
    return root_.table("detector", {"pixel_size_mm", "panel_size_px", "oversample", "solid_angle",
                                    "sensor_thickness_mm", "attenuation_length_mm", "sensor_layers", "panel"});
  }

  void read_detector() {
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
    if (table.has("attenuation_length_mm") ||
        (detector.sensor_thickness_mm > 0 && detector.attenuation_length_mm == 0)) {
      detector.attenuation_length_mm = table.positive("attenuation_length_mm");
    }
    if (detector.sensor_thickness_mm == 0) detector.sensor_layers = 1;
    table.read("sensor_layers", detector.sensor_layers);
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

  /// With whether it has shoeboxes.
  std::pair<std::filesystem::path, bool> pixel_file() {
    const TomlTable table = root_.table("pixels", {"list", "shoeboxes"});
    const std::string_view key = table.one_of({"list", "shoeboxes"});
    return {input(table, key), key == "shoeboxes"};
  }

  void read_pixels() {
    const std::pair<std::filesystem::path, bool> file = pixel_file();
    Shot& shot = case_.shot;
    has_shoeboxes_ = file.second;
    if (!has_shoeboxes_ || !names_refl(file.first)) {
      shot.pixels =
          load([&] { return side_files_.pixels(file.first, file.second, shot.detector); }, List::pixels)->value;
      return;
    }
    ReflRowFilter filter{experiment_index_, experiment_ != nullptr ? experiment_->identifier : ""};
    if (reads_scan_) filter.frame = case_.recording.sweep.first_frame;
    case_.origins[List::pixels] = std::make_shared<const RowOrigin>(RowOrigin{file.first});
    case_.naming_files([&] {
      std::vector<Shoebox> boxes = read_refl_shoeboxes(file.first, filter, shot.detector);
      shot.pixels = {side_files_.engine(), std::move(boxes)};
    });
  }

  void read_request() {
    Request& request = case_.request;
    const TomlTable derivatives = root_.table("derivatives", {"parameters", "curvatures", "images"});
    for (const std::string& name :
         derivatives.has("parameters") ? derivatives.texts("parameters") : std::vector<std::string>()) {
      const std::optional<Parameter> parameter = parameter_named(folded(name));
      if (!parameter) {
        std::vector<std::string> known;
        for (const Parameter other : all_parameters()) known.emplace_back(name_of(other));
        derivatives.fail("parameters", fmt::format("unknown parameter '{}'{}", name, suggestion(name, known)));
      }
      if (std::ranges::count(request.parameters, *parameter) == 0) request.parameters.push_back(*parameter);
    }
    derivatives.read("curvatures", request.curvatures);
    derivatives.read("images", request.derivative_images);
    if (!request.derivative_images && !root_.has("likelihood")) {
      derivatives.fail("images", "without images, derivatives serve only a [likelihood], and there is none");
    }

    const TomlTable output = root_.table("output", {"means", "mean_floor_photons", "solid_angle_polarization"});
    output.read("means", request.means);
    output.read("mean_floor_photons", request.mean_floor_photons);
    output.read("solid_angle_polarization", request.solid_angle_polarization);
  }

  TomlTable likelihood_table() const {
    return root_.table("likelihood", {"file", "frame", "frame_number", "readout_sigma_photons", "background_photons",
                                      "scale_gradient", "scale_hessian"});
  }

  void read_likelihood() {
    const TomlTable table = likelihood_table();
    const std::string_view key = table.one_of({"file", "frame"});
    const std::filesystem::path file = input(table, key);
    const double sigma = table.real("readout_sigma_photons");
    table.read("scale_gradient", case_.request.scale_gradient);
    table.read("scale_hessian", case_.request.scale_hessian);
    if (key == "frame") return read_observed_frame(table, file, sigma);
    if (table.has("frame_number")) table.fail("frame_number", "it goes with frame");
    double background = 0;
    table.read("background_photons", background);
    case_.shot.observations =
        load([&] { return side_files_.observations(file, background, sigma, case_.shot.pixel_count()); },
             List::observations)
            ->value;
  }

  FrameChoice choose_frame(const TomlTable& table, const std::filesystem::path& file) const {
    FrameChoice choice{file};
    if (experiment_ != nullptr && !experiment_->images.empty() &&
        are_of_one_series(experiment_->images[0].file, file)) {
      choice.experiment = experiment_table().path("file");
      const int later = reads_scan_ ? case_.recording.sweep.first_frame - experiment_->sweep.first_frame : 0;
      if (const std::optional<std::size_t> index = experiment_->images[0].index) choice.index = *index + later;
    }
    if (!table.has("frame_number")) return choice;
    if (table.integer("frame_number") < 1) table.fail("frame_number", "frames count from 1");
    choice.index = table.integer("frame_number") - 1;
    return choice;
  }

  void read_observed_frame(const TomlTable& table, const std::filesystem::path& file, double sigma) {
    Shot& shot = case_.shot;
    const Recording& recording = case_.recording;
    if (recording.readout.point_spread_um > 0)
      table.fail("frame", "the likelihood's model has no point spread; leave readout.point_spread_um out");
    std::vector<float> background;
    if (table.has("background_photons")) {
      const double level = table.real("background_photons");
      if (level < 0) table.fail("background_photons", "a frame's cannot be negative");
      background.assign(shot.detector.panels.size() * shot.detector.panel_width * shot.detector.panel_height,
                        static_cast<float>(level));
    } else if (recording.background.water_um + recording.background.air_mm > 0) {
      const Array<float> photons =
          pipeline::background_photons(side_files_.engine(), *recording.detector, recording.beam, recording.background);
      background.assign(photons.begin(), photons.end());
    } else if (!has_shoeboxes_) {
      table.fail("frame", "its background is unknown; give pixels.shoeboxes, [background] or background_photons");
    }
    const FrameChoice choice = choose_frame(table, file);
    case_.origins[List::observations] = std::make_shared<const RowOrigin>(RowOrigin{file, {}, "computed pixel"});
    case_.naming_files([&] {
      Engine& engine = side_files_.engine();
      const ObservedFrame frame(engine, choice, shot.detector);
      shot.observations = {engine, frame.observations(shot.pixels.boxes(), background, sigma), sigma};
    });
  }

  TomlTable root_;
  SideFiles& side_files_;
  Case case_;
  bool is_estimate_ = false;
  std::shared_ptr<const model::Experiment> experiment_;
  std::size_t experiment_index_ = 0;
  bool reads_scan_ = false;
  bool has_incident_photons_ = false;
  bool has_shoeboxes_ = false;
  bool has_cell_ = false;  // From the experiment or the reflection file.
};

}  // namespace

void Case::naming_files(const std::function<void()>& call) const {
  try {
    try {
      call();
    } catch (const RowError& error) {
      const auto origin = origins.find(error.list());
      if (origin != origins.end()) origin->second->fail(error);
      throw InputError(fmt::format("{}: {}", error.list() == List::sources ? "beam" : "mosaic", error.cause()));
    }
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", file.string(), error.what()));
  }
}

Shot Case::shot_on(std::size_t frame) const {
  if (frame >= frames())
    throw InputError(fmt::format("the case has {} frames, so none has the index {}", frames(), frame));
  Shot later = shot;
  if (frame > 0) advance_to_frame(later, recording, frame);
  return later;
}

std::optional<Case> read_case_without_waiting(const std::filesystem::path& file, SideFiles& side_files) {
  CaseReader reader(file, side_files);
  if (reader.waits_for_engine()) return std::nullopt;
  return std::move(reader).read();
}

Case read_case(const std::filesystem::path& file, SideFiles& side_files) { return CaseReader(file, side_files).read(); }

Case read_case(const std::filesystem::path& name, std::string_view text, SideFiles& side_files) {
  return CaseReader(name, side_files, text).read();
}

double core_seconds_of_cases(std::span<const std::string> files, double enough, bool of_all_frames) try {
  constexpr std::size_t max_samples = 16;
  const std::size_t samples = std::min(files.size(), max_samples);
  SideFiles side_files({});
  double seconds = 0;
  for (std::size_t i = 1; i <= samples && seconds <= enough; ++i) {
    const std::string& file = files[i * files.size() / samples - 1];
    require_cheap_to_read_twice(file);
    seconds += CaseReader(file, side_files).core_seconds(of_all_frames) * static_cast<double>(files.size()) /
               static_cast<double>(samples);
  }
  return seconds;
} catch (const InputError&) {
  return HUGE_VAL;
}

}  // namespace ewald::simulate
