#include "drivers/python/tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <variant>

#include "drivers/python/models.hpp"
#include "drivers/python/module.hpp"
#include "runtime/io/text/text_table.hpp"

namespace ewald::python {
namespace {

using Table = model::ReflectionTable;

/// An entry passes as a row of numbers: its members, in their order.
constexpr std::int64_t numbers_of_entry = 5;

/// All but the indices.
void for_each_column(auto& table, const auto& visit) {
  EWALD_VISIT(table, intensity, sigma, background, rlp, partiality, dpsi, phi, i_sum, sigma_sum, flux, fit_share, panel,
              x, y, z, pixels);
}

template <class T>
void add_column(nb::dict& table, const char* name, const Array<T>& values) {
  if (!values.empty()) table[name] = to_numpy(values);
}

void add_column(nb::dict& table, const char* name, const model::Reals& values) {
  std::visit([&](const auto& own) { add_column(table, name, own); }, values);
}

template <class T>
void read_column(const Argument& given, std::int64_t rows, Array<T>& values) {
  values = to_array<T>(given.value, given.name, {rows});
}

void read_column(const Argument& given, std::int64_t rows, model::Reals& values) {
  if (nb::ndarray<const float> plain; nb::try_cast(given.value, plain, false))
    return read_column(given, rows, values.emplace<Array<float>>());
  read_column(given, rows, values.emplace<Array<double>>());
}

std::optional<Argument> column_in(const nb::dict& table, const std::string& name) {
  if (!table.contains(name.c_str())) return {};
  return Argument(table[name.c_str()], "the column '" + name + "'");
}

Argument required_in(const nb::dict& table, const std::string& name) {
  if (const std::optional<Argument> given = column_in(table, name)) return *given;
  throw InputError("the table lacks the column '" + name + "'");
}

template <class T>
std::vector<T> required_column(const nb::dict& table, const std::string& name, std::int64_t rows) {
  const Argument given = required_in(table, name);
  return to_vector<T>(given.value, given.name, {rows});
}

/// In place, if the three columns are still the library's views of its own indices.
Array<model::Hkl> indices_from(const nb::dict& table, std::int64_t rows) {
  std::vector<Borrowed> columns;
  for (const char* name : {"h", "k", "l"}) {
    const Argument given = required_in(table, name);
    nb::ndarray<const std::int16_t, nb::device::cpu> plain;
    columns.push_back(nb::try_cast(given.value, plain, false)
                          ? Borrowed::to_read(given.value, given.name).with_shape({rows})
                          : Borrowed::on_host<std::int16_t>(given.value, given.name, {rows}));
  }
  const auto h = columns[0].strided<const std::int16_t>(), k = columns[1].strided<const std::int16_t>(),
             l = columns[2].strided<const std::int16_t>();
  static_assert(sizeof(model::Hkl) == 3 * sizeof(std::int16_t) && alignof(model::Hkl) == alignof(std::int16_t));
  if (h.column_stride == 3 && k.column_stride == 3 && l.column_stride == 3 && k.data == h.data + 1 &&
      l.data == h.data + 2) {
    Array<model::Hkl> own(columns[0].owner(), reinterpret_cast<model::Hkl*>(const_cast<std::int16_t*>(h.data)), rows);
    if (serves_tasks(engine(), std::as_bytes(own.span()))) return own;
  }
  Array<model::Hkl> indices = engine().array<model::Hkl>(rows);
  for (std::int64_t i = 0; i < rows; ++i) indices[i] = {h.at(0, i), k.at(0, i), l.at(0, i)};
  return indices;
}

/// The columns experiment, frame and crystal, which stand for the library's entries.
nb::dict keys_of(const Table& table) {
  const std::size_t rows = table.size();
  const auto experiments = engine().array<std::int32_t>(rows), crystals = engine().array<std::int32_t>(rows);
  const auto frames = engine().array<std::int64_t>(rows);
  const bool has_sweeps = std::ranges::any_of(table.crystals, &Table::Crystal::starts_sweep);
  std::int32_t crystal = -1;
  for (std::size_t first = 0; const Table::Crystal& entry : table.crystals) {
    if (has_sweeps ? entry.starts_sweep : entry.shares_frame) ++crystal;
    if (!has_sweeps && !entry.shares_frame) crystal = 0;
    std::fill_n(experiments.begin() + first, entry.count, static_cast<std::int32_t>(entry.experiment));
    std::fill_n(frames.begin() + first, entry.count, entry.frame);
    std::fill_n(crystals.begin() + first, entry.count, crystal);
    first += entry.count;
  }
  nb::dict keys;
  keys["experiment"] = to_numpy(experiments);
  keys["frame"] = to_numpy(frames);
  keys["crystal"] = to_numpy(crystals);
  return keys;
}

/// The reverse: a row for each entry, or None if the rows are out of order. `listed` counts the experiments.
nb::object entries_of(nb::handle experiment, nb::handle frame, nb::handle crystal, std::size_t listed, bool is_sweep) {
  const Borrowed frames = Borrowed::on_host<std::int64_t>(frame, "table['frame']", {any});
  const Borrowed experiments = Borrowed::on_host<std::int32_t>(experiment, "table['experiment']", frames.shape());
  const Borrowed crystals = Borrowed::on_host<std::int32_t>(crystal, "table['crystal']", frames.shape());
  const std::int64_t* const f = frames.span<const std::int64_t>().data();
  const std::int32_t *const e = experiments.span<const std::int32_t>().data(), *const c =
                                                                                   crystals.span<const std::int32_t>()
                                                                                       .data();
  const auto place = [&](std::size_t row) {
    return is_sweep ? std::array<std::int64_t, 3>{e[row], c[row], f[row]}
                    : std::array<std::int64_t, 3>{e[row], f[row], c[row]};
  };
  std::vector<std::int64_t> entries;
  for (std::size_t first = 0, end = 0, rows = frames.size(); first < rows; first = end) {
    while (end < rows && f[end] == f[first] && e[end] == e[first] && c[end] == c[first]) ++end;
    if (listed > 0 && (e[first] < 0 || std::cmp_greater_equal(e[first], listed)))
      throw InputError(fmt::format("table: a row names the experiment {}, but there are {}", e[first], listed));
    if (first > 0 && place(first) < place(first - 1)) return nb::none();
    const bool is_new = first == 0 || e[first] != e[first - 1] || c[first] != c[first - 1];
    const bool shares_frame = !is_sweep && first > 0 && f[first] == f[first - 1] && c[first] > 0;
    entries.insert(entries.end(), {f[first], static_cast<std::int64_t>(end - first), shares_frame ? 1 : 0,
                                   is_sweep && is_new ? 1 : 0, listed > 0 ? e[first] : 0});
  }
  const Shape shape{std::ssize(entries) / numbers_of_entry, numbers_of_entry};
  return to_numpy(std::move(entries), shape);
}

nb::dict read_spots(nb::handle path) {
  constexpr std::size_t max_spots = 100'000'000;
  const auto file = as<std::filesystem::path>({path, "path"});
  const TextTable text = without_gil([&] {
    return TextTable(file, {.known = {"frame", "panel", "x", "y", "z", "intensity", "pixels"},
                            .ignore_others = true,
                            .allow_no_rows = true,
                            .max_rows = max_spots});
  });
  nb::dict table;
  for (const std::string name : {"frame", "panel", "x", "y", "z", "intensity", "pixels"}) {
    if (!text.has(name) && name != "frame" && name != "x" && name != "y") continue;
    const bool is_whole = name == "frame" || name == "panel" || name == "pixels";
    table[name.c_str()] = is_whole ? to_numpy(text.integers(name)) : to_numpy(text.reals(name));
  }
  return table;
}

}  // namespace

nb::dict columns_of(const Array<bragg::Spot>& records) {
  nb::dict table;
  EWALD_COLUMNS(table, panel, x, y, intensity, pixels);
  return table;
}

nb::dict columns_of(const Array<bragg::Reflection>& records) {
  nb::dict table;
  EWALD_COLUMNS(table, h, k, l, panel, x, y, d, dpsi, partiality, rlp, crystal);
  return table;
}

nb::dict columns_of(const Array<bragg::Measurement>& records) {
  nb::dict table;
  table["intensity"] = column(records, &bragg::Measurement::i_prf);
  table["sigma"] = column(records, &bragg::Measurement::sigma_prf);
  EWALD_COLUMNS(table, i_sum, sigma_sum, background, shift_x, shift_y, is_strong, is_saturated);
  return table;
}

nb::dict columns_of(const Array<bragg::SweepPassage>& records) {
  nb::dict table;
  EWALD_COLUMNS(table, h, k, l, panel, x, y, z, d, zeta, rlp, first_frame, last_frame);
  return table;
}

nb::object to_python(model::Dataset dataset) {
  nb::dict table = keys_of(dataset.table);
  if (const Array<model::Hkl>& records = dataset.table.hkl; !records.empty()) EWALD_COLUMNS(table, h, k, l);
  for_each_column(dataset.table, [&](const char* name, const auto& values) { add_column(table, name, values); });
  return nb::module_::import_("ewald._tables").attr("Dataset")(unconverted(std::move(dataset.experiments)), table);
}

model::Dataset dataset_from(nb::handle packed, bool needs_detectors) {
  model::Dataset dataset{experiments_from({packed[0], "experiments"}, needs_detectors)};
  const auto columns = nb::cast<nb::dict>(packed[2]);
  const auto entries = to_vector<std::int64_t>(packed[1], "entries", {any, numbers_of_entry});
  Table& table = dataset.table;
  for (std::size_t i = 0; i < entries.size(); i += numbers_of_entry) {
    table.crystals.push_back({entries[i], static_cast<std::uint32_t>(entries[i + 1]), entries[i + 2] != 0,
                              entries[i + 3] != 0, static_cast<std::uint32_t>(entries[i + 4])});
  }
  const auto rows = static_cast<std::int64_t>(table.size());
  for_each_column(table, [&](const char* name, auto& values) {
    if (const std::optional<Argument> given = column_in(columns, name)) read_column(*given, rows, values);
  });
  if (columns.contains("h") || columns.contains("k") || columns.contains("l")) table.hkl = indices_from(columns, rows);
  return dataset;
}

std::vector<bragg::Reflection> centres_from(const nb::dict& table) {
  const auto x = required_column<double>(table, "x", any), y = required_column<double>(table, "y", std::ssize(x)),
             d = required_column<double>(table, "d", std::ssize(x));
  const auto panel = table.contains("panel") ? required_column<std::int16_t>(table, "panel", std::ssize(x))
                                             : std::vector<std::int16_t>(x.size());
  std::vector<bragg::Reflection> centres(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) centres[i] = {.x = x[i], .y = y[i], .d = d[i], .panel = panel[i]};
  return centres;
}

void bind_tables(nb::module_& module) { EWALD_DEFINE(module, entries_of, read_spots); }

}  // namespace ewald::python
