#include "runtime/io/text/text_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>

#include "codelets/core/error.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/table_in_memory.hpp"

namespace ewald {
namespace {

using Cells = std::vector<std::string_view>;

constexpr char blanks = ' ';
constexpr std::size_t max_title_lines = 50;
constexpr std::size_t max_columns = 4096;
constexpr std::size_t longest_line = std::size_t{16} << 20;
constexpr std::size_t rows_in_block = 8192;

/// A spreadsheet's failed formula is a bad value. As a comment, it would take its row away without a word.
bool starts_comment(std::string_view text) {
  constexpr std::array failures{"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"};
  return text.starts_with('#') &&
         std::ranges::none_of(failures, [&](const char* word) { return text.starts_with(word); });
}

/// Drops a comment and empty cells at the end, so an empty row has no cells. A quoted cell may hold the separator.
void split(std::string_view line, char separator, Cells& cells) {
  constexpr std::string_view no_break_space = "\xC2\xA0";
  const auto ends_cell = [&](std::string_view rest) {
    return rest[0] == separator || starts_comment(rest) ||
           (separator == blanks && (rest[0] == '\t' || rest.starts_with(no_break_space)));
  };
  cells.clear();
  for (std::size_t at = 0; at <= line.size() && cells.size() <= max_columns; ++at) {
    const std::size_t start = at;
    for (bool quoted = false; at < line.size() && (quoted || !ends_cell(line.substr(at))); ++at) {
      if (line[at] == '"') quoted = !quoted;
    }
    std::string_view cell = trimmed(line.substr(start, at - start));
    if (cell.size() >= 2 && (cell.front() == '"' || cell.front() == '\'') && cell.back() == cell.front()) {
      cell = trimmed(cell.substr(1, cell.size() - 2));
    }
    if (separator != blanks || !cell.empty()) cells.push_back(cell);
    if (at < line.size() && line[at] == '#') break;
    if (at < line.size() && line[at] == no_break_space[0]) ++at;
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
}

bool is_digits(std::string_view text) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [](char c) { return c >= '0' && c <= '9'; });
}

/// As in 1,234 or -12.345, whose mark could group thousands.
bool may_group_thousands(std::string_view number, char mark) {
  if (number.starts_with('-') || number.starts_with('+')) number.remove_prefix(1);
  const std::size_t at = number.find(mark);
  return at <= 3 && number.size() == at + 4 && number[0] != '0' && is_digits(number.substr(0, at)) &&
         is_digits(number.substr(at + 1));
}

std::string shown(std::string_view cell) {
  std::string text(cell.substr(0, 40));
  std::replace_if(
      text.begin(), text.end(), [](unsigned char c) { return c < ' '; }, '?');
  return cell.size() > 40 ? text + "..." : text;
}

std::optional<std::string> known_name(const TextTable::Columns& columns, std::string_view cell) {
  if (cell.size() > 100) return {};
  const std::string name = folded(cell);
  for (const std::string& known : columns.known) {
    if (folded(known) == name) return known;
  }
  for (const std::string& stem : columns.numbered) {
    const std::string number = name.substr(std::min(stem.size(), name.size()));
    if (name.starts_with(folded(stem)) && is_digits(number) && number.size() < 9) {
      return stem + std::to_string(std::stoi(number));
    }
  }
  return {};
}

void take_columns(const TableInMemory& given, const TextTable::Columns& columns, const TextTable& table,
                  std::vector<std::string>& names, std::vector<std::vector<double>>& values) {
  for (const TableInMemory::Column& column : given.columns()) {
    if (const std::optional<std::string> name = known_name(columns, column.name)) {
      if (table.has(*name)) table.fail(fmt::format("the column '{}' is there twice", *name));
      names.push_back(*name);
      values.push_back(column.values);
    } else if (!columns.ignore_others && (columns.is_needless == nullptr || !columns.is_needless(column.name))) {
      table.fail(
          fmt::format("unknown column '{}'; the known ones are {}", shown(column.name), fmt::join(columns.known, " ")));
    }
  }
}

}  // namespace

class TableParser {
 public:
  TableParser(TextTable& table, const TextTable::Columns& columns)
      : table_(table), columns_(columns), reader_(table.path_, columns.max_bytes) {}

  void parse(const std::function<void(const TextTable&)>& take_block) {
    read_header(find_header());
    Cells cells;
    for (std::string_view line; next(line);) {
      split(line, separator_, cells);
      if (!cells.empty()) read_row(cells);
      if (!take_block || table_.rows() < rows_in_block) continue;
      take_block(table_);
      table_.lines_.clear();
      for (std::vector<double>& values : table_.values_) values.clear();
    }
    if (rows_ == 0 && !columns_.allow_no_rows) table_.fail("it has no rows");
    check_decimal_marks();
    if (take_block) take_block(table_);
  }

 private:
  struct Header {
    std::string text;
    std::size_t line = 0;
    std::size_t end = 0;
    char separator = blanks;
    std::size_t known = 0;
    bool pure = false;
  };
  template <class Text>
  struct PlaceOf {
    std::size_t line;
    std::size_t column;
    Text cell;
  };
  using Place = PlaceOf<std::string_view>;
  using Mark = std::optional<PlaceOf<std::string>>;

  /// False at the end of the file.
  bool read_more() {
    if (has_header_) text_.erase(0, std::exchange(at_, 0));
    if (text_.size() > longest_line) table_.fail(fmt::format("line {}: it is longer than 16 MiB", line_ + 1));
    std::string bytes;
    // A piece must not end between CR and LF, and UTF-16 is converted at once.
    while (reader_.append_to(bytes) &&
           (bytes.size() < 2 || bytes.ends_with('\r') || bytes[0] == '\xFF' || bytes[0] == '\xFE')) {
    }
    if (bytes.empty()) return false;
    text_ += plain_text(std::move(bytes));
    return true;
  }

  bool next(std::string_view& line) {
    while (text_.find('\n', at_) == std::string::npos && !is_at_end_) is_at_end_ = !read_more();
    if (at_ >= text_.size()) return false;
    line = std::string_view(text_).substr(at_, text_.find('\n', at_) - at_);
    at_ += line.size() + 1;
    if (++line_ > std::numeric_limits<std::uint32_t>::max()) table_.fail("it has more than 2^32 lines");
    return true;
  }

  [[noreturn]] void fail(std::string_view cause) const { table_.fail(fmt::format("line {}: {}", line_, cause)); }

  /// Of the lines above the first row of numbers, the one that names most known columns.
  Header find_header() {
    Header best;
    Header commented;  // As numpy.savetxt writes it.
    Cells cells;
    std::size_t tried = 0;
    for (std::string_view line; tried <= max_title_lines && next(line);) {
      const bool is_comment = trimmed(line).starts_with('#');
      if (is_comment) line = trimmed(line).substr(1);
      bool is_row = false;
      for (const char separator : {'\t', ';', ',', '|', blanks}) {
        if (separator != blanks && line.find(separator) == std::string_view::npos) continue;
        split(line, separator, cells);
        const std::size_t known =
            std::count_if(cells.begin(), cells.end(), [&](auto c) { return known_name(columns_, c); });
        const std::size_t numbers = std::count_if(cells.begin(), cells.end(), parse_real);
        // A lone number may be a year or a run's number in the title.
        is_row = is_row || (!is_comment && numbers > 1 && 2 * numbers > cells.size());
        Header& kind = is_comment ? commented : best;
        // Of equals the later wins, as it stands below a title, unless the earlier names nothing else.
        const bool is_better =
            known > kind.known || (known > 0 && known == kind.known && kind.line < line_ && !kind.pure);
        const bool pure = known == cells.size();
        if (is_better && (pure || !is_comment)) kind = {std::string(line), line_, at_, separator, known, pure};
      }
      if (!is_comment && !trimmed(line).empty()) ++tried;
      if (is_row) break;
    }
    if (best.known == 0) best = commented;
    if (best.known == 0) {
      table_.fail(
          tried == 0 ? std::string("it is empty")
                     : fmt::format("no line names its columns; the known ones are {}", fmt::join(columns_.known, " ")));
    }
    return best;
  }

  void read_header(const Header& header) {
    at_ = header.end;
    has_header_ = true;
    line_ = header.line;
    separator_ = header.separator;
    Cells cells;
    split(header.text, separator_, cells);
    // Without empty cells, tabs and spaces may be mixed freely, as text editors leave them.
    Cells words;
    split(header.text, blanks, words);
    if (separator_ == '\t' && words == cells && !columns_.allow_missing && !columns_.ignore_others) separator_ = blanks;
    if (cells.size() > max_columns) fail(fmt::format("there are more than {} columns", max_columns));
    for (const std::string_view cell : cells) {
      const std::optional<std::string> name = known_name(columns_, cell);
      const bool is_ignored = columns_.ignore_others || (columns_.is_needless != nullptr && columns_.is_needless(cell));
      if (!name && !cell.empty() && !is_ignored) {
        const std::string hint = suggestion(cell, columns_.known);
        if (!hint.empty()) fail(fmt::format("unknown column '{}'{}", shown(cell), hint));
        remarks_.emplace_back(column_of_cell_.size(), shown(cell));
      }
      if (name && table_.has(*name)) fail(fmt::format("the column '{}' is there twice", *name));
      column_of_cell_.push_back(name ? std::optional(table_.names_.size()) : std::nullopt);
      (name ? table_.names_ : table_.ignored_).push_back(name.value_or(shown(cell)));
    }
    table_.values_.resize(table_.names_.size());
  }

  void read_row(Cells& cells) {
    if (rows_++ == columns_.max_rows) fail(fmt::format("it is past the limit of {} rows", columns_.max_rows));
    const std::size_t expected = column_of_cell_.size();
    const bool may_be_short =
        separator_ != blanks && (columns_.allow_missing || columns_.ignore_others || !remarks_.empty());
    if (cells.size() > expected || (cells.size() < expected && !may_be_short)) {
      fail(fmt::format("it has {} values, but the header names {} columns{}", cells.size(), expected,
                       separator_ == ',' && cells.size() > expected ? "; a number with a comma needs quotes" : ""));
    }
    cells.resize(expected);
    for (const auto& [i, name] : remarks_) {  // Numbers may be meant for a column that is optional.
      if (!cells[i].empty() && cells[i].find_first_not_of("0123456789+-.,eEdD") == std::string_view::npos)
        fail(fmt::format("unknown column '{}'; the known ones are {}", name, fmt::join(columns_.known, " ")));
    }
    table_.lines_.push_back(static_cast<std::uint32_t>(line_));
    for (std::size_t i = 0; i < expected; ++i) {
      if (const auto column = column_of_cell_[i]) {
        table_.values_[*column].push_back(read_number({line_, *column, cells[i]}));
      }
    }
  }

  template <class Text>
  [[noreturn]] void fail(const PlaceOf<Text>& place, std::string_view cause) const {
    table_.fail(fmt::format("line {}, column '{}': '{}' {}", place.line, table_.names_[place.column], shown(place.cell),
                            cause));
  }

  double read_number(const Place& place) {
    std::optional<double> value = parse_real(place.cell);
    if (value) {
      if (!point_ && place.cell.find('.') != std::string_view::npos)
        point_ = {line_, place.column, std::string(place.cell)};
    } else if (const std::size_t comma = place.cell.find(','); comma != std::string_view::npos) {
      value = parse_real(std::string(place.cell).replace(comma, 1, "."));
      if (!value) fail(place, "is not a number; write it without thousands separators");
      Mark& seen = may_group_thousands(place.cell, ',') ? doubtful_comma_ : decimal_comma_;
      if (!seen) seen = {line_, place.column, std::string(place.cell)};
    }
    if (columns_.allow_missing && (value ? std::isnan(*value) : place.cell.empty() || folded(place.cell) == "na")) {
      return std::numeric_limits<double>::quiet_NaN();
    }
    if (!value) fail(place, place.cell.empty() ? "is empty, but must be a number" : "is not a number");
    if (!std::isfinite(*value)) fail(place, "is not a finite number");
    return *value;
  }

  void check_decimal_marks() const {
    if (doubtful_comma_ && !decimal_comma_) {
      fail(*doubtful_comma_,
           "may have a decimal comma or a thousands separator; write it with a point, or with neither");
    }
    if (decimal_comma_ && point_) {
      fail(*decimal_comma_, fmt::format("has a decimal comma, but '{}' in line {} has a point; use one of the two",
                                        shown(point_->cell), point_->line));
    }
  }

  TextTable& table_;
  const TextTable::Columns& columns_;
  io::PieceReader reader_;
  std::string text_;
  bool has_header_ = false, is_at_end_ = false;
  std::size_t rows_ = 0;
  std::size_t at_ = 0;
  std::size_t line_ = 0;
  char separator_ = blanks;
  std::vector<std::optional<std::size_t>> column_of_cell_;
  std::vector<std::pair<std::size_t, std::string>> remarks_;  // Unknown columns, by their cells.
  Mark point_, decimal_comma_, doubtful_comma_;               // The first of each.
};

TextTable::TextTable(std::filesystem::path path, const Columns& columns,
                     const std::function<void(const TextTable&)>& take_block)
    : path_(std::move(path)) {
  const std::shared_ptr<const TableInMemory> given = TableInMemory::named(path_);
  if (!given) {
    TableParser(*this, columns).parse(take_block);
    return;
  }
  if (given->rows() == 0 && !columns.allow_no_rows) fail("it has no rows");
  if (given->rows() > columns.max_rows) fail(fmt::format("it is past the limit of {} rows", columns.max_rows));
  take_columns(*given, columns, *this, names_, values_);
  lines_.resize(given->rows());
  std::iota(lines_.begin(), lines_.end(), 0);
  for (std::size_t column = 0; column < names_.size(); ++column) {
    for (std::size_t row = 0; row < rows(); ++row) {
      const double value = values_[column][row];
      if (!std::isfinite(value) && !(columns.allow_missing && std::isnan(value)))
        fail(row, names_[column], fmt::format("{} is not a finite number", value));
    }
  }
  if (take_block) take_block(*this);
}

bool TextTable::has(std::string_view name) const {
  return std::find(names_.begin(), names_.end(), name) != names_.end();
}

const std::vector<double>& TextTable::reals(std::string_view name) const {
  const auto found = std::find(names_.begin(), names_.end(), name);
  if (found == names_.end()) {
    const std::vector<std::string> wanted{std::string(name)};
    const auto is_near = [&](const std::string& other) {
      return name.size() > 2 && !suggestion(other, wanted).empty();
    };
    const auto near = std::find_if(ignored_.begin(), ignored_.end(), is_near);
    fail(fmt::format("the column '{}' is missing{}", name,
                     near == ignored_.end() ? "" : "; is '" + *near + "' meant for it?"));
  }
  return values_[found - names_.begin()];
}

std::vector<int> TextTable::integers(std::string_view name) const {
  const std::vector<double>& values = reals(name);
  std::vector<int> whole(values.size());
  for (std::size_t row = 0; row < values.size(); ++row) {
    if (values[row] != std::rint(values[row])) fail(row, name, fmt::format("{} is not a whole number", values[row]));
    if (std::abs(values[row]) > std::numeric_limits<int>::max()) {
      fail(row, name, fmt::format("{} is too large", values[row]));
    }
    whole[row] = static_cast<int>(values[row]);
  }
  return whole;
}

void TextTable::fail(std::size_t row, std::string_view name, std::string_view cause) const {
  const std::string place = fmt::format("{} {}", word_for_row(path_), lines_[row]);
  fail(name.empty() ? fmt::format("{}: {}", place, cause) : fmt::format("{}, column '{}': {}", place, name, cause));
}

void TextTable::fail(std::string_view cause) const { throw InputError(fmt::format("{}: {}", path_.string(), cause)); }

}  // namespace ewald
