#include "runtime/io/cases/side_files.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "runtime/io/atoms/model_file.hpp"
#include "runtime/io/cases/working_cell.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/table_in_memory.hpp"
#include "runtime/io/text/text_table.hpp"
#include "runtime/pipeline/pipeline.hpp"

namespace ewald::simulate {
namespace {

using namespace diffraction;
namespace fs = std::filesystem;

constexpr std::size_t short_list_bytes = std::size_t{64} << 20;
constexpr std::size_t long_list_bytes = std::size_t{2} << 30;

using Names = std::initializer_list<std::string_view>;

/// The same for every spelling of a file's path.
std::string identity(const fs::path& file) {
  std::error_code failure;
  const fs::path resolved = file.empty() ? file : fs::canonical(file, failure);
  return (failure ? file : resolved).string() + '\0';
}

template <class T>
void append(std::vector<T>& all, const std::vector<T>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

RowOrigin origin_of(const fs::path& file, const TextTable& table) {
  RowOrigin origin{file, std::vector<std::uint32_t>(table.rows())};
  for (std::size_t row = 0; row < table.rows(); ++row) origin.lines[row] = table.line_of(row);
  return origin;
}

/// Checks a long list as it is read, so that a fault is refused before the rest has taken time and memory.
RowOrigin read_in_blocks(const fs::path& file, TextTable::Columns columns,
                         const std::function<void(const TextTable&)>& take_block) {
  columns.max_bytes = long_list_bytes;
  RowOrigin origin{file};
  const TextTable whole(file, columns, [&](const TextTable& block) {
    take_block(block);
    append(origin.lines, origin_of(file, block).lines);
  });
  return origin;
}

/// Columns that come together: reading them refuses a file that has only some.
bool has_any(const TextTable& table, Names names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return table.has(name); });
}

std::string_view one_of(const TextTable& table, std::string_view first, std::string_view second) {
  if (table.has(first) == table.has(second)) {
    table.fail(fmt::format("it needs exactly one of the columns {} and {}", first, second));
  }
  return table.has(first) ? first : second;
}

Vec3 vector_at(const TextTable& table, const std::array<std::string_view, 3>& names, std::size_t row) {
  return {table.reals(names[0])[row], table.reals(names[1])[row], table.reals(names[2])[row]};
}

std::vector<Miller> indices_of(const TextTable& table) {
  const std::vector<int> h = table.integers("h");
  const std::vector<int> k = table.integers("k");
  const std::vector<int> l = table.integers("l");
  std::vector<Miller> indices(table.rows());
  for (std::size_t row = 0; row < indices.size(); ++row) indices[row] = {h[row], k[row], l[row]};
  return indices;
}

std::vector<int> integers_or(const TextTable& table, std::string_view name, int otherwise) {
  return table.has(name) ? table.integers(name) : std::vector<int>(table.rows(), otherwise);
}

std::vector<double> reals_or(const TextTable& table, std::string_view name, double otherwise) {
  return table.has(name) ? table.reals(name) : std::vector<double>(table.rows(), otherwise);
}

/// Runs a constructor of the library, and puts the file and line into what it throws about a row.
template <class F>
auto with_lines(const RowOrigin& origin, const F& make) {
  try {
    return make();
  } catch (const RowError& error) {
    origin.fail(error);
  }
}

std::vector<Source> read_sources(const TextTable& table) {
  const std::string_view colour = one_of(table, "wavelength_A", "energy_eV");
  const std::vector<double> weights = reals_or(table, "weight", 1);
  const std::vector<int> channels = integers_or(table, "channel", 0);
  std::vector<Source> sources(table.rows());
  for (std::size_t row = 0; row < sources.size(); ++row) {
    const auto pair = [&](std::string_view real, std::string_view imaginary) -> std::optional<std::complex<double>> {
      if (!has_any(table, {real, imaginary})) return std::nullopt;
      return std::complex(table.reals(real)[row], table.reals(imaginary)[row]);
    };
    const double value = table.reals(colour)[row];
    if (value <= 0) table.fail(row, colour, fmt::format("{} is not positive", value));
    if (const std::string slip = unit_slip(colour, value); !slip.empty()) table.fail(row, colour, slip);
    sources[row] = {.wavelength = colour == "energy_eV" ? angstrom_electronvolts / value : value,
                    .weight = weights[row],
                    .channel = channels[row],
                    .anomalous = pair("fp", "fdp"),
                    .anomalous_directions = {pair("dfp_1", "dfdp_1"), pair("dfp_2", "dfdp_2")}};
    if (has_any(table, {"dir_x", "dir_y", "dir_z"})) {
      sources[row].direction = vector_at(table, {"dir_x", "dir_y", "dir_z"}, row);
    }
  }
  return sources;
}

/// The rows of a text file of structure factors.
class ReflectionRows {
 public:
  ReflectionRows(ReflectionList& list, ReflectionValues& values, int channels)
      : list_(list), values_(values), channels_(channels) {}

  void add(const TextTable& table) {
    const std::vector<Miller> indices = indices_of(table);
    check_range(table, indices);
    append(list_.indices, indices);
    append(values_.values, table.reals(one_of(table, "F", "I")));
    values_.are_intensities = table.has("I");
    if (table.has("phase_deg")) append(values_.phases_deg, table.reals("phase_deg"));
    for (const std::string& name : table.names()) {
      if (name.starts_with("scale_")) add_scales(table, name);
    }
  }

  /// By channel, then by row.
  std::vector<double> scale_factors() const {
    const std::ptrdiff_t rows = std::ssize(list_.indices);
    std::vector<double> factors(scales_.empty() ? 0 : channels_ * rows, 1.0);
    for (const auto& [channel, scales] : scales_) std::ranges::copy(scales, factors.begin() + channel * rows);
    return factors;
  }

 private:
  /// Symmetry can only widen the span, and the library checks that.
  void check_range(const TextTable& table, const std::vector<Miller>& indices) {
    for (std::size_t row = 0; row < indices.size(); ++row) {
      double span = 1;
      for (int axis = 0; axis < 3; ++axis) {
        const int index = indices[row][axis];
        if (std::abs(index) > limits::miller_index) {
          table.fail(
              row, "",
              fmt::format("the index {} is past the limit of {}", fmt::join(indices[row], " "), limits::miller_index));
        }
        low_[axis] = std::min(low_[axis], index);
        high_[axis] = std::max(high_[axis], index);
        span *= high_[axis] - low_[axis] + 1;
      }
      if (span > limits::index_box)
        table.fail(row, "",
                   fmt::format("the indices so far span a box of {}, past the limit of {}", span, limits::index_box));
    }
  }

  void add_scales(const TextTable& table, const std::string& name) {
    const double channel = parse_real(name.substr(6)).value_or(channels_);
    if (channel >= channels_) {
      table.fail(fmt::format("the column {} has no channel: the beam's are 0 to {}", name, channels_ - 1));
    }
    if (1.0 * channels_ * list_.indices.size() > limits::scale_factors) {
      table.fail(fmt::format("its rows times the channels are past the limit of {}", limits::scale_factors));
    }
    append(scales_[static_cast<int>(channel)], table.reals(name));
  }

  ReflectionList& list_;
  ReflectionValues& values_;
  int channels_;
  std::map<int, std::vector<double>> scales_;
  Miller low_{}, high_{};
};

std::vector<Shoebox> boxes_of(const TextTable& table, bool are_boxes) {
  const std::vector<int> panel = table.integers("panel");
  const std::vector<int> fast = table.integers("fast");
  const std::vector<int> slow = table.integers("slow");
  const std::vector<int> n_fast = are_boxes ? table.integers("n_fast") : std::vector<int>(table.rows(), 1);
  const std::vector<int> n_slow = are_boxes ? table.integers("n_slow") : n_fast;
  const std::vector<Miller> nominal = has_any(table, {"h", "k", "l"}) ? indices_of(table) : std::vector<Miller>();
  std::vector<Shoebox> boxes(table.rows());
  for (std::size_t row = 0; row < boxes.size(); ++row) {
    boxes[row] = {panel[row], fast[row], slow[row], n_fast[row], n_slow[row]};
    if (!nominal.empty()) boxes[row].nominal_index = nominal[row];
  }
  return boxes;
}

std::vector<Observation> observations_of(const TextTable& table, double background) {
  const std::vector<double>& observed = table.reals("observed");
  const std::vector<double> backgrounds = reals_or(table, "background", background);
  const std::vector<int> trusted = integers_or(table, "trusted", 1);
  const std::vector<int> multiplicity = integers_or(table, "multiplicity", 1);
  std::vector<Observation> pixels(table.rows());
  for (std::size_t row = 0; row < pixels.size(); ++row) {
    if (trusted[row] != 0 && trusted[row] != 1) {
      table.fail(row, "trusted", fmt::format("{} is neither 0 nor 1", trusted[row]));
    }
    pixels[row] = {observed[row], backgrounds[row], trusted[row] == 1, multiplicity[row]};
  }
  return pixels;
}

FromFile<std::vector<HeavyAtom>> read_atoms(const fs::path& file) {
  const TextTable table(
      file, {.known = {"x", "y", "z", "B_A2", "occupancy"}, .max_rows = limits::atoms, .max_bytes = short_list_bytes});
  std::vector<HeavyAtom> atoms(table.rows());
  for (std::size_t row = 0; row < atoms.size(); ++row) {
    atoms[row] = {vector_at(table, {"x", "y", "z"}, row), table.reals("B_A2")[row], table.reals("occupancy")[row]};
  }
  return {std::move(atoms), origin_of(file, table)};
}

/// Such as SIGF or a free flag. One that may be meant for the phases or the scale factors is not.
bool is_needless_beside_factors(std::string_view column) {
  static const std::vector<std::string> optional{"phase_deg", "scale_0"};
  const std::string name = folded(column);
  return !name.starts_with("ph") && !name.starts_with("scal") && suggestion(name, optional).empty();
}

io::StructureFactorList calculate_from_model(const std::function<Engine&()>& engine, const fs::path& file,
                                             const density::Settings& settings) {
  density::Structure structure = density::read_model(file);
  const auto [a, b, c, alpha, beta, gamma] = structure.cell;
  try {
    auto [rows, intensities] = pipeline::truth_of(engine(), std::move(structure), settings).reflections();
    for (double& value : intensities.values) value = std::sqrt(value);
    return {.indices = std::move(rows.indices),
            .values = std::move(intensities.values),
            .operations = rows.operations,
            .friedel = rows.friedel,
            .crystal_operations = rows.operations,
            .unit_cell = {a, b, c, alpha, beta, gamma}};
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}, to {:g} Å (crystal.d_min_A): {}", file.string(), settings.d_min, error.what()));
  }
}

FromFile<LoadedReflections> read_table(const std::function<Engine&()>& engine, const ReflectionSource& source) {
  FromFile<LoadedReflections> read{.origin = {source.file}};
  ReflectionList rows{.operations = source.operations, .friedel = source.friedel};
  ReflectionValues values{.default_value = source.default_value};
  std::vector<double> scale_factors;
  if (source.of_model || io::is_structure_factor_file(source.file)) {
    io::StructureFactorList list = source.of_model ? calculate_from_model(engine, source.file, *source.of_model)
                                                   : io::read_structure_factors(source.file, source.columns);
    if (source.basis_change != Mat3{}) list = in_working_cell(list, source.basis_change);
    read.value.indices = list.indices;
    rows = {std::move(list.indices), std::move(list.operations), list.friedel};
    values = {std::move(list.values), list.are_intensities, source.default_value, std::move(list.phases_deg)};
    read.value.crystal_operations = list.crystal_operations;
    read.value.unit_cell = list.unit_cell;
  } else if (!source.file.empty()) {
    ReflectionRows text(rows, values, source.channels);
    read.origin = read_in_blocks(source.file,
                                 {.known = {"h", "k", "l", "F", "I", "phase_deg"},
                                  .numbered = {"scale_"},
                                  .is_needless = is_needless_beside_factors},
                                 [&](const TextTable& block) { text.add(block); });
    scale_factors = text.scale_factors();
  }
  FromFile<std::vector<HeavyAtom>> atoms;
  if (!source.heavy_atoms.empty()) atoms = read_atoms(source.heavy_atoms);
  values.heavy_atoms = atoms.value;
  try {
    read.value.factors = StructureFactors(engine(), rows, values).with_scale_factors(engine(), scale_factors);
  } catch (const RowError& error) {
    (error.list() == RowError::List::atoms ? atoms.origin : read.origin).fail(error);
  }
  return read;
}

FromFile<std::vector<Shoebox>> read_boxes(const fs::path& file, bool are_boxes, const Detector& detector) {
  TextTable::Columns columns{.known = {"panel", "fast", "slow", "h", "k", "l"}};
  if (are_boxes) columns.known.insert(columns.known.end(), {"n_fast", "n_slow"});
  FromFile<std::vector<Shoebox>> read;
  double pixels = 0;
  read.origin = read_in_blocks(file, columns, [&](const TextTable& block) {
    const std::vector<Shoebox> more = boxes_of(block, are_boxes);
    with_lines(origin_of(file, block), [&] { validate(more, detector); });
    for (const Shoebox& box : more) pixels += 1.0 * box.n_fast * box.n_slow;
    if (pixels > limits::pixels) block.fail(fmt::format("its pixels are past the limit of {}", limits::pixels));
    append(read.value, more);
  });
  return read;
}

}  // namespace

std::string unit_slip(std::string_view key, double value) {
  constexpr double min_energy_ev = 100, max_wavelength = 1000;
  if (key == "energy_eV" && value < min_energy_ev)
    return fmt::format("{:g} eV is no X-ray; for {:g} keV, write {:g}", value, value, 1000 * value);
  if (key == "wavelength_A" && value > max_wavelength)
    return fmt::format("{:g} Å is no X-ray; is it energy_eV?", value);
  return {};
}

void RowOrigin::fail(const RowError& error) const {
  const bool has_line = error.row() < lines.size();
  throw InputError(fmt::format("{}: {} {}: {}", file.string(), has_line ? word_for_row(file) : row_name,
                               has_line ? lines[error.row()] : error.row() + 1, error.cause()));
}

Shared<std::vector<Source>> SideFiles::spectrum(const fs::path& file) {
  return cache_.get<FromFile<std::vector<Source>>>(identity(file) + "spectrum", [&](std::size_t& bytes) {
    const TextTable table(file, {.known = {"wavelength_A", "energy_eV", "weight", "dir_x", "dir_y", "dir_z", "channel",
                                           "fp", "fdp", "dfp_1", "dfdp_1", "dfp_2", "dfdp_2"},
                                 .max_rows = limits::sources,
                                 .max_bytes = short_list_bytes});
    bytes = table.rows() * sizeof(Source);
    return FromFile<std::vector<Source>>{read_sources(table), origin_of(file, table)};
  });
}

Shared<std::vector<MosaicBlock>> SideFiles::blocks(const fs::path& file) {
  return cache_.get<FromFile<std::vector<MosaicBlock>>>(identity(file) + "blocks", [&](std::size_t& bytes) {
    const TextTable table(file, {.known = {"axis_x", "axis_y", "axis_z", "deviate"},
                                 .max_rows = limits::orientations,
                                 .max_bytes = short_list_bytes});
    std::vector<MosaicBlock> blocks(table.rows());
    for (std::size_t row = 0; row < blocks.size(); ++row) {
      blocks[row] = {vector_at(table, {"axis_x", "axis_y", "axis_z"}, row), table.reals("deviate")[row]};
    }
    bytes = table.rows() * sizeof(MosaicBlock);
    return FromFile<std::vector<MosaicBlock>>{std::move(blocks), origin_of(file, table)};
  });
}

Shared<LoadedReflections> SideFiles::structure_factors(const ReflectionSource& source) {
  std::string key =
      fmt::format("{}{}{} {} {} [{}] {}\n{}\n", identity(source.file), identity(source.heavy_atoms), source.friedel,
                  source.default_value, source.channels, fmt::join(source.columns.values, "\n"), source.columns.phase,
                  source.columns.space_group);
  if (const std::optional<density::Settings>& model = source.of_model)
    key += fmt::format("{} {} {}\n", model->d_min, model->energy_ev.value_or(0), model->solvent.has_value());
  key.append(reinterpret_cast<const char*>(&source.basis_change), sizeof(Mat3));
  key.append(reinterpret_cast<const char*>(source.operations.data()), source.operations.size() * sizeof(Mat3));
  return cache_.get<FromFile<LoadedReflections>>(key, [&](std::size_t& bytes) {
    FromFile<LoadedReflections> table = read_table(engine_, source);
    bytes = table.value.factors.bytes() + table.value.indices.size() * sizeof(Miller);
    return table;
  });
}

std::size_t count_pixels(const fs::path& file, bool are_boxes, const Detector& detector) {
  std::size_t pixels = 0;
  for (const Shoebox& box : read_boxes(file, are_boxes, detector).value)
    pixels += std::size_t{1} * box.n_fast * box.n_slow;
  return pixels;
}

Shared<PixelSelection> SideFiles::pixels(const fs::path& file, bool are_boxes, const Detector& detector) {
  return cache_.get<FromFile<PixelSelection>>(identity(file) + (are_boxes ? "boxes" : "list"), [&](std::size_t& bytes) {
    FromFile<std::vector<Shoebox>> boxes = read_boxes(file, are_boxes, detector);
    FromFile<PixelSelection> read{.origin = std::move(boxes.origin)};
    read.value = with_lines(read.origin, [&] { return PixelSelection(engine_(), std::move(boxes.value)); });
    bytes = read.value.bytes();
    return read;
  });
}

Shared<Observations> SideFiles::observations(const fs::path& file, double background, double sigma,
                                             std::size_t computed) {
  return cache_.get<FromFile<Observations>>(
      fmt::format("{}{} {}", identity(file), background, sigma), [&](std::size_t& bytes) {
        std::vector<Observation> pixels;
        FromFile<Observations> read;
        read.origin = read_in_blocks(
            file, {.known = {"observed", "background", "trusted", "multiplicity"}}, [&](const TextTable& block) {
              if (pixels.size() > computed)
                block.fail(fmt::format("it has over {} rows, but {} pixels are computed", pixels.size() - 1, computed));
              append(pixels, observations_of(block, background));
            });
        read.value = with_lines(read.origin, [&] { return Observations(engine_(), pixels, sigma); });
        bytes = pixels.size() * (sizeof(Observation) + sizeof(std::uint32_t));
        return read;
      });
}

Shared<std::vector<model::Experiment>> SideFiles::experiments(const fs::path& file) {
  return cache_.get<FromFile<std::vector<model::Experiment>>>(identity(file) + "experiments", [&](std::size_t& bytes) {
    FromFile<std::vector<model::Experiment>> read{io::read_expt(file), {file}};
    for (const model::Experiment& experiment : read.value) {
      bytes += sizeof(experiment) + experiment.detector->panels.size() * sizeof(model::Panel) /
                                        static_cast<std::size_t>(experiment.detector.use_count());
    }
    return read;
  });
}

}  // namespace ewald::simulate
