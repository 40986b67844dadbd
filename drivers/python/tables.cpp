#include "drivers/python/tables.hpp"

#include <variant>

#include "drivers/python/models.hpp"

namespace ewald::python {
namespace {

using Table = model::ReflectionTable;

/// All but the indices.
void for_each_column(auto& table, const auto& column) {
  column("intensity", table.intensity);
  column("sigma", table.sigma);
  column("background", table.background);
  column("rlp", table.rlp);
  column("partiality", table.partiality);
  column("dpsi", table.dpsi);
  column("phi", table.phi);
  column("i_sum", table.i_sum);
  column("sigma_sum", table.sigma_sum);
  column("flux", table.flux);
  column("fit_share", table.fit_share);
  column("panel", table.panel);
  column("x", table.x);
  column("y", table.y);
  column("z", table.z);
  column("pixels", table.pixels);
}

template <class Record>
void add_indices(nb::dict& table, const Array<Record>& records) {
  table["h"] = column(records, &Record::h);
  table["k"] = column(records, &Record::k);
  table["l"] = column(records, &Record::l);
}

template <class Record>
void add_position(nb::dict& table, const Array<Record>& records) {
  table["panel"] = column(records, &Record::panel);
  table["x"] = column(records, &Record::x);
  table["y"] = column(records, &Record::y);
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
  if (Borrowed::to_read(given.value, given.name).has_type<float>())
    return read_column(given, rows, values.emplace<Array<float>>());
  read_column(given, rows, values.emplace<Array<double>>());
}

std::optional<Argument> column_in(const nb::dict& table, const std::string& name) {
  if (!table.contains(name.c_str())) return {};
  return Argument(table[name.c_str()], "the column '" + name + "'");
}

template <class T>
std::vector<T> required_column(const nb::dict& table, const std::string& name, std::int64_t rows) {
  const std::optional<Argument> given = column_in(table, name);
  if (!given) throw InputError("the table lacks the column '" + name + "'");
  return to_vector<T>(given->value, given->name, {rows});
}

}  // namespace

nb::dict columns_of(const Array<bragg::Spot>& spots) {
  nb::dict table;
  add_position(table, spots);
  table["intensity"] = column(spots, &bragg::Spot::intensity);
  table["pixels"] = column(spots, &bragg::Spot::pixels);
  return table;
}

nb::dict columns_of(const Array<bragg::Reflection>& reflections) {
  using Row = bragg::Reflection;
  nb::dict table;
  add_indices(table, reflections);
  add_position(table, reflections);
  table["d"] = column(reflections, &Row::d);
  table["dpsi"] = column(reflections, &Row::dpsi);
  table["partiality"] = column(reflections, &Row::partiality);
  table["rlp"] = column(reflections, &Row::rlp);
  table["crystal"] = column(reflections, &Row::crystal);
  return table;
}

nb::dict columns_of(const Array<bragg::Measurement>& measurements) {
  using Row = bragg::Measurement;
  nb::dict table;
  for (const auto& [name, member] : {std::pair{"intensity", &Row::i_prf},
                                     {"sigma", &Row::sigma_prf},
                                     {"i_sum", &Row::i_sum},
                                     {"sigma_sum", &Row::sigma_sum},
                                     {"background", &Row::background},
                                     {"shift_x", &Row::shift_x},
                                     {"shift_y", &Row::shift_y}}) {
    table[name] = column(measurements, member);
  }
  table["is_strong"] = column(measurements, &Row::is_strong);
  table["is_saturated"] = column(measurements, &Row::is_saturated);
  return table;
}

nb::dict columns_of(const Array<bragg::SweepPassage>& passages) {
  using Row = bragg::SweepPassage;
  nb::dict table;
  add_indices(table, passages);
  add_position(table, passages);
  table["z"] = column(passages, &Row::z);
  table["d"] = column(passages, &Row::d);
  table["zeta"] = column(passages, &Row::zeta);
  table["rlp"] = column(passages, &Row::rlp);
  table["first_frame"] = column(passages, &Row::first_frame);
  table["last_frame"] = column(passages, &Row::last_frame);
  return table;
}

nb::object to_python(const model::Dataset& dataset) {
  nb::dict entries, columns;
  const Array<Table::Crystal> all = as_array(dataset.table.crystals);
  entries["frame"] = column(all, &Table::Crystal::frame);
  entries["count"] = column(all, &Table::Crystal::count);
  entries["shares_frame"] = column(all, &Table::Crystal::shares_frame);
  entries["starts_sweep"] = column(all, &Table::Crystal::starts_sweep);
  entries["experiment"] = column(all, &Table::Crystal::experiment);
  if (!dataset.table.hkl.empty()) add_indices(columns, dataset.table.hkl);
  for_each_column(dataset.table, [&](const char* name, const auto& values) { add_column(columns, name, values); });
  return nb::module_::import_("ewald._tables").attr("unpacked")(to_python(dataset.experiments), entries, columns);
}

model::Dataset dataset_from(nb::handle packed, bool needs_detectors) {
  model::Dataset dataset{experiments_from({packed[0], "experiments"}, needs_detectors)};
  const auto entries = nb::cast<nb::dict>(packed[1]), columns = nb::cast<nb::dict>(packed[2]);
  const auto frames = required_column<std::int64_t>(entries, "frame", any);
  const auto counts = required_column<std::uint32_t>(entries, "count", std::ssize(frames));
  const auto shares = required_column<std::uint8_t>(entries, "shares_frame", std::ssize(frames));
  const auto starts = required_column<std::uint8_t>(entries, "starts_sweep", std::ssize(frames));
  const auto owners = required_column<std::uint32_t>(entries, "experiment", std::ssize(frames));
  Table& table = dataset.table;
  for (std::size_t i = 0; i < frames.size(); ++i)
    table.crystals.push_back({frames[i], counts[i], shares[i] != 0, starts[i] != 0, owners[i]});
  const auto rows = static_cast<std::int64_t>(table.size());
  for_each_column(table, [&](const char* name, auto& values) {
    if (const std::optional<Argument> given = column_in(columns, name)) read_column(*given, rows, values);
  });
  if (!columns.contains("h") && !columns.contains("k") && !columns.contains("l")) return dataset;
  const auto h = required_column<std::int16_t>(columns, "h", rows),
             k = required_column<std::int16_t>(columns, "k", rows),
             l = required_column<std::int16_t>(columns, "l", rows);
  table.hkl = engine().array<model::Hkl>(rows);
  for (std::int64_t i = 0; i < rows; ++i) table.hkl[i] = {h[i], k[i], l[i]};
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

}  // namespace ewald::python
