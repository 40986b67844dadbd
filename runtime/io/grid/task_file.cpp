#include "runtime/io/grid/task_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>

#include "codelets/core/error.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::grid {
namespace {

constexpr int most = 1 << 20;
constexpr std::size_t max_bytes = std::size_t{48} << 20;  // A million grid points.
constexpr std::size_t longest_line = 4096;

/// The words before any comment. Commas part them only where they also follow the key.
std::vector<std::string> words_of(std::string line) {
  for (std::size_t at = 0; (at = line.find("\xC2\xA0", at)) != std::string::npos;) line.replace(at, 2, " ");
  const std::size_t after_key = line.find_first_of(" \t;,");
  const char* const separators = after_key != std::string::npos && line[after_key] == ',' ? " \t;," : " \t;";
  std::vector<std::string> words;
  for (std::size_t at = 0; (at = line.find_first_not_of(separators, at)) != std::string::npos && line[at] != '#';) {
    std::string word = line.substr(at, line.find_first_of(separators, at) - at);
    at += word.size();
    if (word.ends_with(',')) word.pop_back();
    if (!word.empty()) words.push_back(std::move(word));
  }
  return words;
}

/// Records in a fixed order, one on each line: a key, then numbers.
class Records {
 public:
  explicit Records(const std::filesystem::path& path)
      : path_(path), lines_(plain_text(io::read_decompressed(path, max_bytes))) {}

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(fmt::format("{}: line {}: {}", path_.string(), number_, cause));
  }

  /// Skips any other comments before it.
  void expect_comment(std::string_view text) {
    for (std::string line; folded(line) != folded(text);) {
      line = next_line(text);
      line.erase(line.find_last_not_of(" \t;,") + 1);
      const bool is_other_version = folded(line).starts_with("#grid_task_v") && folded(line) != folded(text);
      if (!line.starts_with('#') || is_other_version)
        fail(fmt::format("found '{:.40}' where '{}' must stand", line, text));
    }
  }

  std::vector<double> reals(std::string_view key, std::size_t count) {
    key_ = key;
    std::vector<std::string> words;
    while (words.empty()) words = words_of(next_line(key));
    if (folded(words[0]) != key) fail(fmt::format("found '{:.40}' where '{}' must stand", words[0], key));
    std::vector<double> values(words.size() - 1);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = number(words[i + 1]);
    if (values.size() != count) fail(fmt::format("{} has {} numbers, but must have {}", key, values.size(), count));
    return values;
  }
  double real(std::string_view key) { return reals(key, 1)[0]; }

  /// A number of the latest record.
  int whole(double value, int lo, int hi) const {
    if (value == std::floor(value) && value >= lo && value <= hi) return static_cast<int>(value);
    fail(lo == hi ? fmt::format("{} has {} where {} must stand", key_, value, lo)
                  : fmt::format("{} has {}, but needs a whole number from {} to {}", key_, value, lo, hi));
  }
  int integer(std::string_view key, int lo, int hi) { return whole(real(key), lo, hi); }
  std::array<int, 3> triple(std::string_view key, int lo) {
    const std::vector<double> values = reals(key, 3);
    return {whole(values[0], lo, most), whole(values[1], lo, most), whole(values[2], lo, most)};
  }
  std::array<std::array<double, 3>, 3> matrix(std::string_view key) {
    std::array<std::array<double, 3>, 3> rows{};
    for (int row = 0; row < 3; ++row) {
      const std::vector<double> values = reals(key, 4);
      whole(values[0], row, row);
      std::copy_n(values.begin() + 1, 3, rows[row].begin());
    }
    return rows;
  }
  double element(std::string_view key, int j, int i) {
    const std::vector<double> values = reals(key, 3);
    whole(values[0], j, j);
    whole(values[1], i, i);
    return values[2];
  }

 private:
  double number(const std::string& word) const {
    std::string plain = word;
    if (const std::size_t comma = word.find(','); comma != std::string::npos) {
      if (comma + 4 == word.size() && word.find_first_of("eEdD") == std::string::npos && !word.starts_with("0,")) {
        fail(fmt::format("{} has '{:.40}', whose comma may mark decimals or thousands; write a point", key_, word));
      }
      plain[comma] = '.';
    }
    const std::optional<double> value = parse_real(plain);
    if (!value || !std::isfinite(*value)) fail(fmt::format("{} has '{:.40}', which is no finite number", key_, word));
    return *value;
  }

  std::string next_line(std::string_view wanted) {
    for (std::string line; std::getline(lines_, line);) {
      ++number_;
      if (line.size() > longest_line) fail(fmt::format("it is longer than {} characters", longest_line));
      if (trimmed(line).find_first_not_of(" \t;,") != std::string::npos) return std::string(trimmed(line));
    }
    if (number_ == 0) throw InputError(path_.string() + ": the file is empty");
    fail(fmt::format("the file ends before '{}'", wanted));
  }

  std::filesystem::path path_;
  std::istringstream lines_;
  std::string_view key_;
  std::size_t number_ = 0;
};

BasisSet read_degrees(Records& records, std::string_view max_key, std::string_view min_key) {
  const int lmax = records.integer(max_key, 0, max_angular_momentum);
  const int lmin = records.integer(min_key, 0, lmax);
  const int count = monomial_count(lmax);
  BasisSet basis{{lmin}, {lmax}, {1},   {count}, {0},
                 count,  1,      count, {},      std::vector<double>(std::size_t(count) * count)};
  for (int i = 0; i < count; ++i) basis.sphi[i * count + i] = 1;
  return basis;
}

void read_geometry(Records& records, ProblemData& data) {
  Level& level = data.levels.emplace_back();
  level.dh = records.matrix("dh");
  level.dh_inv = records.matrix("dh_inv");
  data.positions = records.reals("ra", 3);
  data.rab = records.reals("rab", 3);
  for (int axis = 0; axis < 3; ++axis) data.positions.push_back(data.positions[axis] + data.rab[axis]);
  level.npts_global = records.triple("npts_global", 1);
  level.npts_local = records.triple("npts_local", 0);
  level.shift_local = records.triple("shift_local", -most);
  level.border_width = records.triple("border_width", 0);
  data.radius = records.reals("radius", 1);
}

void read_grid(Records& records, TaskFile& file) {
  const std::array<int, 3>& points = file.data.levels[0].npts_local;
  for (int left = records.integer("ngrid_nonzero", 0, 1 << 30); left > 0; --left) {
    const std::vector<double> values = records.reals("grid", 4);
    std::size_t index = 0;
    for (int axis = 2; axis >= 0; --axis)
      index = index * points[axis] + records.whole(values[axis], 0, points[axis] - 1);
    file.grid.emplace_back(index, values[3]);
  }
}

void read_matrices(Records& records, TaskFile& file) {
  const int a_count = file.data.basis_sets[0].nsgf;
  const int b_count = file.data.basis_sets[1].nsgf;
  const int a_first = records.integer("o1", 0, most);
  const int b_first = records.integer("o2", 0, most);
  const int columns = records.integer("n1", a_first + a_count, 2 * most);
  const int rows = records.integer("n2", b_first + b_count, 2 * most);
  for (int j = 0; j < rows; ++j) {
    for (int i = 0; i < columns; ++i) {
      const double value = records.element("pab", j, i);
      const bool used = i >= a_first && i < a_first + a_count && j >= b_first && j < b_first + b_count;
      if (used) file.pab.push_back(value / 2);  // A block of two different atoms counts twice.
    }
  }
  file.data.matrix_size = file.pab.size();
  read_grid(records, file);
  for (int j = b_first; j < b_first + b_count; ++j) {
    for (int i = a_first; i < a_first + a_count; ++i) file.hab.push_back(records.element("hab", j, i));
  }
}

}  // namespace

TaskFile read_task_file(const std::filesystem::path& path) {
  Records records(path);
  TaskFile file;
  ProblemData& data = file.data;
  records.expect_comment("#Grid task v10");
  data.orthorhombic = records.integer("orthorhombic", 0, 1) == 1;
  data.border_mask = {records.integer("border_mask", 0, 63)};
  file.function = static_cast<Function>(records.integer("func", 0, most));
  if (std::ranges::count(all_functions(), file.function, &NamedFunction::function) == 0) {
    records.fail(fmt::format("func is {}, which is not the code of a function", static_cast<int>(file.function)));
  }
  data.basis_sets.push_back(read_degrees(records, "la_max", "la_min"));
  data.basis_sets.push_back(read_degrees(records, "lb_max", "lb_min"));
  data.basis_sets[0].zet = records.reals("zeta", 1);
  data.basis_sets[1].zet = records.reals("zetb", 1);
  file.rscale = records.real("rscale");
  read_geometry(records, data);
  data.kinds = {0, 1};
  data.block_offsets = data.level = data.block = data.iatom = data.iset = data.ipgf = data.jset = data.jpgf = {0};
  data.jatom = {1};
  read_matrices(records, file);
  std::ranges::copy(records.reals("force_a", 3), file.forces.begin());
  std::ranges::copy(records.reals("force_b", 3), file.forces.begin() + 3);
  const auto virial = records.matrix("virial");
  for (int i = 0; i < 9; ++i) file.virial[i] = virial[i / 3][i % 3];
  records.expect_comment("#THE_END");
  return file;
}

GridInput TaskFile::input(bool for_collocation) const {
  return {data,
          [pab = pab, scale = for_collocation ? rscale : 1](std::span<double> values) {
            std::ranges::transform(pab, values.begin(), [=](double value) { return scale * value; });
          },
          [grid = grid](std::size_t /*level*/, std::span<double> values) {
            std::ranges::fill(values, 0.0);
            for (const auto& [index, value] : grid) values[index] = value;
          }};
}

}  // namespace ewald::grid
