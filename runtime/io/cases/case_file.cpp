#include "runtime/io/cases/case_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/io/cases/working_cell.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/toml_table.hpp"

namespace ewald::simulate {
namespace {

using namespace diffraction;
using List = RowError::List;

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
               "detector", "pixels", "derivatives", "output", "likelihood"}),
        side_files_(side_files),
        case_{.file = file, .inputs = {file}} {}

  Case read() && {
    read_all_but_tables();
    read_structure_factors();
    if (!has_cell_) root_.fail("crystal.unit_cell", "missing");
    if (root_.has("diffuse")) read_diffuse();
    if (root_.has("pixels")) read_pixels();
    if (root_.has("likelihood")) read_likelihood();
    case_.naming_files([&] { validate(case_.shot, case_.request); });
    return std::move(case_);
  }

  double core_seconds() && {
    constexpr int usual_heavy_atoms = 10;
    is_estimate_ = true;
    read_all_but_tables();
    if (!has_cell_) case_.shot.crystal.unit_cell = {100, 100, 100, 90, 90, 90};  // It matters little.
    if (root_.has("diffuse")) read_diffuse();
    TableSizes sizes{.heavy_atoms = structure_factor_table().has("heavy_atoms") ? usual_heavy_atoms : 0};
    if (root_.has("pixels")) {
      const auto [file, are_boxes] = pixel_file();
      sizes.listed_pixels = count_pixels(file, are_boxes, case_.shot.detector);
    }
    return diffraction::core_seconds(case_.shot, case_.request, sizes);
  }

 private:
  void read_all_but_tables() {
    if (root_.has("title")) case_.title = root_.text("title");
    if (root_.has("experiment")) read_experiment();
    for (const char* table : {"beam", "crystal", "structure_factors", "detector"}) {
      const bool is_implied = has_experiment_ && std::string_view(table) != "structure_factors";
      if (!root_.has(table) && !is_implied) root_.fail(table, fmt::format("the table [{}] is missing", table));
    }
    read_beam();
    read_detector();
    case_.naming_files([&] { validate({}, case_.shot.detector); });  // Before long side files are read.
    if (root_.has("mosaic")) read_mosaic();
    if (root_.has("rotation")) read_rotation();
    read_request();
    read_crystal();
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

  void read_experiment() {
    const TomlTable table = root_.table("experiment", {"file", "index"});
    const std::filesystem::path file = input(table, "file");
    const auto experiments = load([&] { return side_files_.experiments(file); });
    int index = 0;
    table.read("index", index);
    if (index < 0 || static_cast<std::size_t>(index) >= experiments->value.size()) {
      table.fail("index",
                 fmt::format("{} has {} experiments, counted from 0", file.string(), experiments->value.size()));
    }
    const model::Experiment& experiment = experiments->value[index];
    has_experiment_ = true;
    has_cell_ = experiment.crystal.has_value();
    try {
      case_.shot = diffraction::shot_of(experiment);
    } catch (const InputError& error) {
      table.fail("file", fmt::format("{}: {}", file.string(), error.what()));
    }
  }

  void read_beam() {
    const TomlTable table =
        root_.table("beam", {"wavelength_A", "energy_eV", "spectrum", "direction", "fluence_per_um2", "polarization",
                             "polarization_fraction", "polarization_axis", "wavelength_offset_A", "wavelength_scale"});
    Beam& beam = case_.shot.beam;
    const std::string_view key = table.one_of({"wavelength_A", "energy_eV", "spectrum"}, has_experiment_);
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
    table.read("fluence_per_um2", beam.fluence_per_um2);
    table.read("polarization", beam.polarization);
    table.read("polarization_fraction", beam.polarization_fraction);
    table.read("polarization_axis", beam.polarization_axis);
    table.read("wavelength_offset_A", beam.wavelength_offset);
    table.read("wavelength_scale", beam.wavelength_scale);
  }

  void read_crystal() {
    const TomlTable table =
        root_.table("crystal", {"unit_cell", "orientation", "orientation_deg", "misset_deg", "basis_change", "shape",
                                "ncells", "ncells_def", "ncells_prefactor", "sharpness", "scale", "d_min_A"});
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
    if (table.has("ncells") || table.has("basis_change") || crystal.ncells == Vec3{}) {
      crystal.ncells = table.one_or_three("ncells");
    }
    table.read("ncells_def", crystal.ncells_def);
    table.read("ncells_prefactor", crystal.ncells_prefactor);
    table.read("sharpness", crystal.sharpness);
    table.read("scale", crystal.scale);
    if (table.has("d_min_A")) crystal.d_min = table.real("d_min_A");
  }

  void read_mosaic() {
    const TomlTable table = root_.table("mosaic", {"spread_deg", "blocks", "file"});
    Mosaic& mosaic = case_.shot.mosaic.emplace();
    mosaic.spread_deg = table.one_or_three("spread_deg");
    if (table.one_of({"blocks", "file"}) == "blocks") {
      const int count = table.integer("blocks");
      case_.naming_files([&] { mosaic.blocks = generated_blocks(count); });
    } else {
      const std::filesystem::path file = input(table, "file");
      mosaic.blocks = load([&] { return side_files_.blocks(file); }, List::blocks)->value;
    }
  }

  void read_rotation() {
    const TomlTable table = root_.table("rotation", {"axis", "start_deg", "range_deg", "steps"});
    Rotation& rotation = case_.shot.rotation.emplace();
    table.read("axis", rotation.axis);
    table.read("start_deg", rotation.start_deg);
    table.read("range_deg", rotation.range_deg);
    read_sampling(table, "steps", rotation.steps);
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

  void read_symmetry(const TomlTable& table, TableSource& source) const {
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
    return root_.table("structure_factors", {"file", "default_value", "point_group", "space_group", "friedel",
                                             "heavy_atoms", "columns", "phase_column"});
  }

  void read_structure_factors() {
    const TomlTable table = structure_factor_table();
    TableSource source;
    source.channels = case_.shot.beam.channels();
    if (table.has("file")) source.file = input(table, "file");
    if (table.has("heavy_atoms")) source.heavy_atoms = input(table, "heavy_atoms");
    read_symmetry(table, source);
    table.read("default_value", source.default_value);
    if (table.has("columns")) source.columns.values = table.texts("columns");
    if (table.has("phase_column")) source.columns.phase = table.text("phase_column");
    for (const char* key : {"columns", "phase_column"}) {
      if (!io::is_structure_factor_file(source.file) && table.has(key))
        table.fail(key, "this is for an MTZ or mmCIF file");
    }

    const Shared<Table> read = load([&] { return side_files_.structure_factors(source); });
    case_.table = {read, &read->value};
    case_.shot.structure_factors = read->value.factors;
    const std::array<double, 6>& own_cell = read->value.unit_cell;
    if (own_cell[0] == 0) return;
    std::array<double, 6>& cell = case_.shot.crystal.unit_cell;
    if (!std::exchange(has_cell_, true)) cell = own_cell;
    if (!are_isomorphous(own_cell, cell)) {
      table.fail("file",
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

  void read_detector() {
    const TomlTable table =
        root_.table("detector", {"pixel_size_mm", "panel_size_px", "oversample", "solid_angle", "sensor_thickness_mm",
                                 "attenuation_length_mm", "sensor_layers", "panel"});
    Detector& detector = case_.shot.detector;
    const auto wants = [&](std::string_view key) { return table.has(key) || !has_experiment_; };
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
    case_.shot.pixels =
        load([&] { return side_files_.pixels(file.first, file.second, case_.shot.detector); }, List::pixels)->value;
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

  void read_likelihood() {
    const TomlTable table = root_.table(
        "likelihood", {"file", "readout_sigma_photons", "background_photons", "scale_gradient", "scale_hessian"});
    const std::filesystem::path file = input(table, "file");
    const double sigma = table.real("readout_sigma_photons");
    double background = 0;
    table.read("background_photons", background);
    table.read("scale_gradient", case_.request.scale_gradient);
    table.read("scale_hessian", case_.request.scale_hessian);
    case_.shot.observations =
        load([&] { return side_files_.observations(file, background, sigma, case_.shot.pixel_count()); },
             List::observations)
            ->value;
  }

  TomlTable root_;
  SideFiles& side_files_;
  Case case_;
  bool is_estimate_ = false;
  bool has_experiment_ = false;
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

Case read_case(const std::filesystem::path& file, SideFiles& side_files) { return CaseReader(file, side_files).read(); }

Case read_case(const std::filesystem::path& name, std::string_view text, SideFiles& side_files) {
  return CaseReader(name, side_files, text).read();
}

double core_seconds_of_cases(std::span<const std::string> files, double enough) try {
  constexpr std::size_t max_samples = 16;
  const std::size_t samples = std::min(files.size(), max_samples);
  SideFiles side_files({});
  double seconds = 0;
  for (std::size_t i = 1; i <= samples && seconds <= enough; ++i) {
    const std::string& file = files[i * files.size() / samples - 1];
    require_cheap_to_read_twice(file);
    seconds +=
        CaseReader(file, side_files).core_seconds() * static_cast<double>(files.size()) / static_cast<double>(samples);
  }
  return seconds;
} catch (const InputError&) {
  return HUGE_VAL;
}

}  // namespace ewald::simulate
