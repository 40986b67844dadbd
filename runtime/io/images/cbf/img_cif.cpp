// The laboratory frame of imgCIF is DIALS's.
#include <fmt/core.h>

#include <algorithm>
#include <gemmi/cif.hpp>
#include <gemmi/numb.hpp>
#include <map>

#include "runtime/io/images/cbf/cbf.hpp"
#include "runtime/io/still_step.hpp"

namespace ewald::io {
namespace {

namespace cif = gemmi::cif;

/// By the names of its columns, in lower case. A value that is '.' or '?' is absent.
class Row {
 public:
  void set(const std::string& tag, const std::string& value) {
    if (!cif::is_null(value)) values_[gemmi::to_lower(tag.substr(tag.find('.') + 1))] = cif::as_string(value);
  }
  std::string text(const std::string& column) const { return values_.contains(column) ? values_.at(column) : ""; }
  double number(const std::string& column, double otherwise = 0) const {
    if (!values_.contains(column)) return otherwise;
    const double value = cif::as_number(text(column));
    if (!std::isfinite(value)) throw InputError(fmt::format("the {} '{:.40}' is not a number", column, text(column)));
    return value;
  }
  Vec3 vector(const std::string& name) const {
    return {number(name + "[1]"), number(name + "[2]"), number(name + "[3]")};
  }

 private:
  std::map<std::string, std::string> values_;
};

std::vector<Row> rows_of(cif::Block& block, const std::string& category) {
  cif::Table table = block.find_mmcif_category(category);
  std::vector<Row> rows(table.length());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t column = 0; column < table.width(); ++column)
      rows[row].set(table.tags()[column], table[static_cast<int>(row)][column]);
  }
  return rows;
}

struct Axis {
  bool is_rotation = false, is_goniometer = false;
  std::string depends_on;
  Vec3 vector, offset;
  double setting = 0, increment = 0;  // In degrees or mm.
};

class Axes {
 public:
  explicit Axes(cif::Block& block) {
    for (const Row& row : rows_of(block, "_axis.")) {
      all_[row.text("id")] = {gemmi::iequal(row.text("type"), "rotation"),
                              gemmi::iequal(row.text("equipment"), "goniometer"), row.text("depends_on"),
                              row.vector("vector"), row.vector("offset")};
    }
    for (const Row& row : rows_of(block, "_diffrn_scan_axis.")) {
      Axis& axis = (*this)[row.text("axis_id")];
      axis.setting = row.number(axis.is_rotation ? "angle_start" : "displacement_start");
      axis.increment = axis.is_rotation ? step_or_zero(row.number("angle_increment")) : 0;
    }
    for (const Row& row : rows_of(block, "_diffrn_scan_frame_axis.")) {
      Axis& axis = (*this)[row.text("axis_id")];
      axis.setting = row.number(axis.is_rotation ? "angle" : "displacement", axis.setting);
    }
  }

  Axis& operator[](const std::string& name) {
    if (!all_.contains(name)) throw InputError(fmt::format("_axis has no '{:.40}'", name));
    return all_[name];
  }

  /// From this one outwards.
  std::vector<const Axis*> chain(const std::string& name) {
    constexpr std::size_t max_steps = 64;
    std::vector<const Axis*> steps{&(*this)[name]};
    while (!steps.back()->depends_on.empty()) {
      if (steps.size() == max_steps) throw InputError("the depends_on chain of _axis does not end");
      steps.push_back(&(*this)[steps.back()->depends_on]);
    }
    return steps;
  }

  /// Nothing if the goniometer is not described.
  std::optional<HeaderScan> scan() {
    std::vector<const Axis*> longest;
    for (const auto& [name, axis] : all_) {
      if (axis.is_goniometer && chain(name).size() > longest.size()) longest = chain(name);
    }
    std::erase_if(longest, [](const Axis* axis) { return !axis->is_rotation || !(length(axis->vector) > 0); });
    const auto turns = [](const Axis* axis) { return axis->increment != 0; };
    if (std::ranges::count_if(longest, turns) > 1) throw InputError("two axes turn at once, which is not supported");
    const auto scanned = std::ranges::find_if(longest, turns);
    if (scanned == longest.end()) return std::nullopt;
    std::vector<model::Circle> circles;
    circles.reserve(longest.size());
    for (const Axis* axis : longest) circles.push_back({unit(axis->vector), axis->setting});
    HeaderScan scan{{.frames = 1, .start = (*scanned)->setting, .step = (*scanned)->increment}, true};
    model::mount_on(scan.sweep, circles, scanned - longest.begin());
    return scan;
  }

 private:
  std::map<std::string, Axis> all_;
};

Vec3 position_of(const std::vector<const Axis*>& chain) {
  Vec3 point;
  for (const Axis* axis : chain) {
    if (axis->setting != 0) {
      point = axis->is_rotation ? rotation(axis->setting * degree * unit(axis->vector)) * point
                                : point + axis->setting * unit(axis->vector);
    }
    point = point + axis->offset;
  }
  return point;
}

/// One of an array's two indices.
struct Index {
  std::string axis;
  int size = 0;
  double edge = 0, step = 0;  // Along the axis, of the first pixel.
};

Index read_index(const Row& listed, const std::vector<Row>& axis_sets) {
  const auto row = std::ranges::find_if(
      axis_sets, [&](const Row& own) { return own.text("axis_set_id") == listed.text("axis_set_id"); });
  if (row == axis_sets.end()) throw InputError("_array_structure_list names an axis set that is not described");
  const double size = listed.number("dimension"), first = row->number("displacement"),
               step = row->number("displacement_increment");
  if (!(size >= 1 && size <= 1 << 16) || step == 0) throw InputError("an array has no usable dimension or pixel size");
  // The dictionary has the displacement at the centre of the first pixel. Writers that give 0 mean its edge.
  const double edge = first == 0 ? 0 : first - step / 2;
  if (gemmi::iequal(listed.text("direction"), "decreasing"))
    return {row->text("axis_id"), static_cast<int>(size), edge + size * step, -step};
  return {row->text("axis_id"), static_cast<int>(size), edge, step};
}

model::Panel place_panel(const Index& fast, const Index& slow, Axes& axes) {
  Axis &along_fast = axes[fast.axis], &along_slow = axes[slow.axis];
  std::vector<const Axis*> chain = axes.chain(slow.axis);
  if (std::ranges::count(chain, &along_fast) == 0) chain = axes.chain(fast.axis);
  if (std::ranges::count(chain, &along_slow) == 0) chain.insert(chain.begin(), &along_slow);
  if (along_fast.is_rotation || along_slow.is_rotation) throw InputError("a curved or spiral array is not supported");
  const auto corner = [&](int x, int y) {
    along_fast.setting = fast.edge + x * fast.step;
    along_slow.setting = slow.edge + y * slow.step;
    return position_of(chain);
  };
  const Vec3 origin = corner(0, 0);
  return {.origin = origin,
          .fast = unit(corner(1, 0) - origin),
          .slow = unit(corner(0, 1) - origin),
          .pixel_fast = std::abs(fast.step),
          .pixel_slow = std::abs(slow.step),
          .width = fast.size,
          .height = slow.size};
}

void read_intensities(model::Panel& panel, const Row& row) {
  if (const std::string linearity = row.text("linearity");
      !linearity.empty() && !gemmi::iequal(linearity, "linear") && !gemmi::iequal(linearity, "raw")) {
    throw InputError(fmt::format("the linearity '{:.40}' is not supported", linearity));
  }
  if (row.number("gain") > 0) panel.gain = row.number("gain");
  if (row.number("overload") > 0) panel.trusted_max = row.number("overload") - 1;
  if (row.number("undefined_value", -1) <= 0) panel.trusted_min = row.number("undefined_value", -1) + 1;
  panel.trusted_min = row.number("underload", panel.trusted_min);
}

/// A panel for each array or section, in the order in which they are listed.
model::Detector read_detector(cif::Block& block, Axes& axes) {
  constexpr std::size_t max_indices = 8192;
  std::vector<Row> indices = rows_of(block, "_array_structure_list.");
  const std::vector<Row> axis_sets = rows_of(block, "_array_structure_list_axis."),
                         intensities = rows_of(block, "_array_intensities.");
  std::erase_if(indices, [](const Row& row) { return row.text("axis_set_id").empty(); });
  if (indices.size() % 2 != 0 || indices.size() > max_indices)
    throw InputError("expected 1 to 4096 arrays or sections of two dimensions");
  const auto name_in = [](const Row& row) {
    return row.text(row.text("array_section_id").empty() ? "array_id" : "array_section_id");
  };
  model::Detector detector;
  for (std::size_t i = 0; i < indices.size(); i += 2) {
    if (name_in(indices[i + 1]) != name_in(indices[i]))
      throw InputError("expected 1 to 4096 arrays or sections of two dimensions");
    const bool is_fast_first = indices[i].number("precedence") < indices[i + 1].number("precedence");
    const Index first = read_index(indices[i], axis_sets), second = read_index(indices[i + 1], axis_sets);
    model::Panel& panel = detector.panels.emplace_back(is_fast_first ? place_panel(first, second, axes)
                                                                     : place_panel(second, first, axes));
    panel.name = name_in(indices[i]);
    for (const Row& row : intensities) {
      if (row.text("array_id") == indices[i].text("array_id")) read_intensities(panel, row);
    }
  }
  detector.stack_panels();
  detector.validate();
  return detector;
}

/// A CSPAD has an array for each quadrant, a layer for each sensor, and a section for each chip.
std::vector<std::array<int, 2>> read_section_corners(cif::Block& block, const model::Detector& detector) {
  using Triple = std::array<double, 3>;
  const auto index_in = [](const Row& row) { return static_cast<int>(std::clamp(row.number("index"), 1.0, 3.0)) - 1; };
  std::vector<std::string> arrays;
  std::map<std::string, Triple> sizes;
  for (const Row& row : rows_of(block, "_array_structure_list.")) {
    if (!row.text("array_section_id").empty()) continue;
    const auto [size, is_new] = sizes.try_emplace(row.text("array_id"), Triple{1, 1, 1});
    if (is_new) arrays.push_back(size->first);
    size->second[index_in(row)] = row.number("dimension");
  }
  std::map<std::string, double> first_rows;
  for (double rows = 0; const std::string& array : arrays)
    first_rows[array] = std::exchange(rows, rows + sizes[array][1] * sizes[array][2]);

  std::map<std::string, std::array<double, 2>> corners;
  for (const Row& row : rows_of(block, "_array_structure_list_section.")) {
    const std::string array = row.text("array_id");
    if (!sizes.contains(array) || row.number("stride", 1) != 1 || row.number("end", HUGE_VAL) < row.number("start", 1))
      throw InputError("a section must be of a listed array, and run forwards with a stride of 1");
    std::array<double, 2>& corner =
        corners.try_emplace(row.text("id"), std::array{0.0, first_rows[array]}).first->second;
    const int index = index_in(row);
    corner[std::min(index, 1)] += (row.number("start", 1) - 1) * (index == 2 ? sizes[array][1] : 1);
  }
  std::vector<std::array<int, 2>> listed;
  for (std::size_t i = 0; i < detector.panels.size() && !corners.empty(); ++i) {
    const auto found = corners.find(detector.panels[i].name);
    if (found == corners.end() || !(std::ranges::min(found->second) >= 0 && std::ranges::max(found->second) < 1 << 28))
      throw InputError(fmt::format("the section '{:.40}' has no place in an array", detector.panels[i].name));
    listed.push_back({static_cast<int>(found->second[0]), static_cast<int>(found->second[1])});
  }
  return listed;
}

ImgCif read_block(cif::Block& block) {
  Axes axes(block);
  ImgCif tables{.detector = read_detector(block, axes), .scan = axes.scan()};
  tables.section_corners = read_section_corners(block, tables.detector);
  for (const Row& row : rows_of(block, "_diffrn_detector.")) tables.is_cspad = row.text("type") == "CS PAD";
  for (const Row& row : rows_of(block, "_axis.")) {
    if (gemmi::iequal(row.text("equipment"), "source") && length(row.vector("vector")) > 0)
      tables.beam.direction = Vec3{} - unit(row.vector("vector"));
  }
  if (const std::vector<Row> rows = rows_of(block, "_diffrn_radiation_wavelength."); !rows.empty())
    tables.wavelength = rows[0].number("wavelength");
  for (const Row& row : rows_of(block, "_diffrn_radiation.")) {
    const double ratio = row.number("polarizn_source_ratio", NAN), angle = row.number("polarizn_source_norm") * degree;
    if (!(std::abs(ratio) <= 1)) continue;
    tables.beam.polarization_fraction = (1 + ratio) / 2;
    tables.beam.polarization_normal = {std::sin(angle), std::cos(angle), 0};
  }
  return tables;
}

}  // namespace

ImgCif parse_img_cif(std::string_view header) {
  // The first array is a text field that has only begun.
  const std::string text = std::string(header.substr(0, header.rfind("\n;", header.find("--CIF-BINARY")))) + "\n?\n";
  try {
    cif::Document document = cif::read_memory(text.data(), text.size(), "line");
    return read_block(document.blocks.at(0));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {  // gemmi and its parser throw several kinds, all about the content.
    throw InputError(fmt::format("its imgCIF tables: {}", error.what()));
  }
}

}  // namespace ewald::io
