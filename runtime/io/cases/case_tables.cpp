// A case's reflections, pixels and observations, and what it asks about them.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/io/cases/case_reader.hpp"
#include "runtime/io/cases/working_cell.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::simulate {

using namespace diffraction;

void CaseReader::apply_b_factor() {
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

std::vector<Mat3> CaseReader::read_point_group(const TomlTable& table) {
  const std::vector<std::string_view> names = point_group_names();
  return point_group(names[table.choice("point_group", names)]);
}

model::SpaceGroup CaseReader::read_space_group(const TomlTable& table) const {
  const std::string name = table.text_or_digits("space_group");
  const auto [a, b, c, alpha, beta, gamma] = case_.shot.crystal.unit_cell;
  try {
    return has_cell_ ? model::SpaceGroup::from_name(name, {a, b, c, alpha, beta, gamma})
                     : model::SpaceGroup::from_name(name);
  } catch (const InputError& error) {
    table.fail("space_group", error.what());
  }
}

void CaseReader::read_symmetry(const TomlTable& table, ReflectionSource& source) const {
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

TomlTable CaseReader::structure_factor_table() const {
  return root_.table("structure_factors", {"file", "default_value", "point_group", "space_group", "friedel",
                                           "heavy_atoms", "columns", "phase_column", "model", "anomalous", "solvent"});
}

void CaseReader::read_model_keys(const TomlTable& table, ReflectionSource& source) {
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

void CaseReader::read_structure_factors() {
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

void CaseReader::read_diffuse() {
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

std::pair<std::filesystem::path, bool> CaseReader::pixel_file() {
  const TomlTable table = root_.table("pixels", {"list", "shoeboxes"});
  const std::string_view key = table.one_of({"list", "shoeboxes"});
  return {input(table, key), key == "shoeboxes"};
}

void CaseReader::read_pixels() {
  const std::pair<std::filesystem::path, bool> file = pixel_file();
  Shot& shot = case_.shot;
  has_shoeboxes_ = file.second;
  if (!has_shoeboxes_ || !names_refl(file.first)) {
    shot.pixels = load([&] { return side_files_.pixels(file.first, file.second, shot.detector); }, List::pixels)->value;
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

void CaseReader::read_request() {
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

TomlTable CaseReader::likelihood_table() const {
  return root_.table("likelihood", {"file", "frame", "frame_number", "readout_sigma_photons", "background_photons",
                                    "scale_gradient", "scale_hessian"});
}

void CaseReader::read_likelihood() {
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

FrameChoice CaseReader::choose_frame(const TomlTable& table, const std::filesystem::path& file) const {
  FrameChoice choice{file};
  if (reads_scan_) choice.number = case_.recording.sweep.first_frame;
  if (experiment_ != nullptr && !experiment_->images.empty() && are_of_one_series(experiment_->images[0].file, file)) {
    if (const std::filesystem::path& listed = experiment_->images[0].file;
        !experiment_->is_sweep() && unpacked_name(listed) != unpacked_name(file)) {
      table.fail("frame", fmt::format("experiment {} is on {}; give that frame, or this one's experiment.index",
                                      experiment_index_, listed.filename().string()));
    }
    choice.experiment = experiment_table().path("file");
    const int later = reads_scan_ ? case_.recording.sweep.first_frame - experiment_->sweep.first_frame : 0;
    if (const std::optional<std::size_t> index = experiment_->images[0].index) choice.index = *index + later;
  }
  if (!table.has("frame_number")) return choice;
  if (table.integer("frame_number") < 1) table.fail("frame_number", "frames count from 1");
  const std::size_t index = table.integer("frame_number") - 1;
  if (choice.index && *choice.index != index && (reads_scan_ || !experiment_->is_sweep()) &&
      unpacked_name(experiment_->images[0].file) == unpacked_name(file)) {
    table.fail("frame_number", fmt::format("the case simulates frame {} of this file; choose another by experiment.{}",
                                           *choice.index + 1, reads_scan_ ? "image_range" : "index"));
  }
  choice.index = index;
  return choice;
}

void CaseReader::read_observed_frame(const TomlTable& table, const std::filesystem::path& file, double sigma) {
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

}  // namespace ewald::simulate
