#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <compare>
#include <memory>
#include <numeric>
#include <tuple>

#include "runtime/bragg/scale/merge.hpp"
#include "runtime/io/reflections/observation_input.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/text_table.hpp"

namespace ewald::io {
namespace {

using Column = ObservationInput::Column;

/// For a table without the column `crystal`. ewald-integrate lists a frame's crystals one after another, each in the
/// order of its indices.
std::vector<std::uint32_t> crystal_sizes(std::span<const model::Hkl> hkl) {
  constexpr std::size_t max_crystals = 8, min_rows = 10;
  std::vector<std::uint32_t> sizes{1};
  for (std::size_t i = 1; i < hkl.size(); ++i) {
    if (std::tie(hkl[i].h, hkl[i].k, hkl[i].l) <= std::tie(hkl[i - 1].h, hkl[i - 1].k, hkl[i - 1].l))
      sizes.push_back(0);
    ++sizes.back();
  }
  if (sizes.size() > max_crystals || std::ranges::min(sizes) < min_rows)
    return {static_cast<std::uint32_t>(hkl.size())};
  return sizes;
}

/// The table's name for a column, or nothing if it is not read.
std::string name_in(const TextTable& table, int column) {
  const std::string kind = table.has("intensity") ? "" : table.has("i_prf") ? "_prf" : table.has("i_sum") ? "_sum" : "";
  if (column == Column::intensity) return kind.empty() ? "intensity" : "i" + kind;
  if (column == Column::sigma) return "sigma" + kind;
  const bool has_sums_beside_fits = kind == "_prf" && table.has("i_sum") && table.has("sigma_sum");
  if ((column == Column::i_sum || column == Column::sigma_sum) && !has_sums_beside_fits) return "";
  const char* name = ObservationInput::column_names[column];
  return table.has(name) && ObservationInput::is_wanted(column, table.has("phi"), true) ? name : "";
}

bool may_be_negative(int column) {
  return column != Column::sigma && column != Column::rlp && column != Column::partiality && column != Column::flux &&
         column != Column::fit_share;
}

/// Where a row belongs. The crystals of a still share its frame, and each crystal of a sweep is a sweep of its own.
struct Place {
  int sweep, outer, inner;  // Stills: 0, frame and crystal. Sweeps: sweep, crystal and frame.
  auto operator<=>(const Place&) const = default;
};

/// Just the columns that are merged, so that the text is never in memory as a whole.
struct Rows {
  void add(const TextTable& table) {
    const bool is_sweep = table.has("phi");
    const auto integers_or_zeros = [&](const char* name, bool applies) {
      return applies && table.has(name) ? table.integers(name) : std::vector<int>(table.rows());
    };
    const std::vector<int> frames = table.integers("frame"), h = table.integers("h"), k = table.integers("k"),
                           l = table.integers("l"), sweeps = integers_or_zeros("sweep", is_sweep),
                           crystals = integers_or_zeros("crystal", true);
    for (std::size_t row = 0; row < table.rows(); ++row) {
      places.push_back(is_sweep ? Place{sweeps[row], crystals[row], frames[row]}
                                : Place{0, frames[row], crystals[row]});
      if (std::max({std::abs(h[row]), std::abs(k[row]), std::abs(l[row])}) > INT16_MAX)
        table.fail(row, "", "an index must lie within 32767 of zero");
      hkl.push_back(
          {static_cast<std::int16_t>(h[row]), static_cast<std::int16_t>(k[row]), static_cast<std::int16_t>(l[row])});
    }
    for (int column = 0; column < std::ssize(values); ++column) {
      const std::string name = name_in(table, column);
      if (name.empty()) continue;
      const std::vector<double>& own = table.reals(name);
      for (std::size_t row = 0; row < own.size() && !may_be_negative(column); ++row) {
        if (own[row] < 0) table.fail(row, name, "it must not be negative");
      }
      values[column].insert(values[column].end(), own.begin(), own.end());
    }
  }

  std::vector<Place> places;
  std::vector<model::Hkl> hkl;
  std::array<std::vector<double>, ObservationInput::column_names.size()> values;
  std::vector<std::uint32_t> order;  // By place.
};

/// Gives the memory back to the system, since the engine's arrays cannot reuse it. That takes a walk over the whole
/// heap, which a small column does not repay.
template <class T>
void release(std::vector<T>& values) {
  const bool is_long = values.size() > 100'000;
  std::vector<T>().swap(values);
  if (is_long) malloc_trim(0);
}

std::vector<model::ReflectionTable::Crystal> sort_into_entries(const TextTable& table, Rows& rows) {
  const bool is_sweep = table.has("phi"), infers_crystals = !is_sweep && table.has("dpsi") && !table.has("crystal");
  std::vector<std::uint32_t>& order = rows.order;
  order.resize(rows.places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::uint32_t row) { return rows.places[row]; });
  std::vector<model::ReflectionTable::Crystal> entries;
  std::vector<model::Hkl> own;
  for (std::size_t end = 0; end < order.size(); own.clear()) {
    const Place place = rows.places[order[end]], before = rows.places[order[end == 0 ? 0 : end - 1]];
    const bool goes_on = end > 0 && before.sweep == place.sweep && before.outer == place.outer;
    for (; end < order.size() && rows.places[order[end]] == place; ++end) own.push_back(rows.hkl[order[end]]);
    const auto sizes = infers_crystals ? crystal_sizes(own) : std::vector{static_cast<std::uint32_t>(own.size())};
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      entries.push_back({.frame = is_sweep ? place.inner : place.outer,
                         .count = sizes[i],
                         .shares_frame = !is_sweep && (goes_on || i > 0),
                         .starts_sweep = is_sweep && !goes_on});
    }
  }
  release(rows.places);
  return entries;
}

}  // namespace

ObservationInput open_csv_input(const std::filesystem::path& file, bool with_positions) {
  TextTable::Columns columns{.known = {"frame", "h", "k", "l", "intensity", "sigma", "sweep", "crystal"},
                             .ignore_others = true,
                             .allow_missing = true,
                             .max_rows = bragg::most_observations,
                             .max_bytes = std::size_t{1} << 39};
  const auto& names = ObservationInput::column_names;
  columns.known.insert(columns.known.end(), names.begin(), with_positions ? names.end() : names.begin() + Column::x);
  const auto rows = std::make_shared<Rows>();
  const TextTable table(file, columns, [&](const TextTable& block) { rows->add(block); });
  ObservationInput input{
      .name = file.string(), .crystals = sort_into_entries(table, *rows), .experiments = {unknown_experiment()}};
  std::vector<std::string> absent{"background", "partiality", "crystal"};
  std::erase_if(absent, [&](const std::string& name) { return table.has(name); });
  for (const std::string& other : table.ignored()) {
    if (const std::string hint = suggestion(other, absent); !hint.empty())
      input.notes.push_back(fmt::format("{}: the column '{}' is not used{}", file.string(), other, hint));
  }

  input.read_hkl = [rows](std::span<model::Hkl> out) {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = rows->hkl[rows->order[i]];
    release(rows->hkl);
  };
  for (std::size_t column = 0; column < names.size(); ++column) {
    if (rows->values[column].empty()) continue;
    input.read[column] = [rows, &values = rows->values[column]](ObservationInput::Target target) {
      std::visit(
          [&](auto out) {
            for (std::size_t i = 0; i < out.size(); ++i) out[i] = values[rows->order[i]];
          },
          target);
      release(values);
    };
  }
  return input;
}

}  // namespace ewald::io
