#include "runtime/io/text/toml_table.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "codelets/core/error.hpp"
#include "runtime/io/compressed_file.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/table_in_memory.hpp"

namespace ewald {
namespace {

constexpr std::size_t largest_file = std::size_t{8} << 20;
constexpr std::size_t max_key_parts = 200;

const toml::table& as_table(const void* table) { return *static_cast<const toml::table*>(table); }

/// toml++ limits the nesting of values, but follows a dotted key to any depth, on the stack.
void refuse_deep_keys(const std::filesystem::path& file, std::string_view text) {
  std::size_t line = 1;
  std::size_t dots = 0;
  bool in_comment = false;
  for (const char c : text) {
    in_comment = c != '\n' && (in_comment || (c == '#' && dots == 0));
    dots = c == '\n' || c == ',' || c == '=' ? 0 : dots + (c == '.' && !in_comment ? 1 : 0);
    line += c == '\n' ? 1 : 0;
    if (dots > max_key_parts) {
      throw InputError(fmt::format("{}: line {}: a key has over {} parts", file.string(), line, max_key_parts));
    }
  }
}

toml::table parse(const std::filesystem::path& file, std::string_view text) {
  refuse_deep_keys(file, text);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    throw InputError(fmt::format("{}: line {}, column {}: not TOML: {}", file.string(), error.source().begin.line,
                                 error.source().begin.column, error.description()));
  }
}

toml::table parse(const std::filesystem::path& file) {
  return parse(file, plain_text(io::read_decompressed(file, largest_file)));
}

bool is_file(const std::filesystem::path& path) {
  std::error_code failure;
  return std::filesystem::exists(path, failure) && !std::filesystem::is_directory(path, failure);
}

}  // namespace

std::vector<std::filesystem::path> files_named_in(const std::filesystem::path& file) {
  toml::table root;
  try {
    root = parse(file);
  } catch (const InputError&) {
    return {};
  }
  std::vector<std::filesystem::path> files;
  for (const auto& [name, table] : root) {
    if (!table.is_table()) continue;
    for (const auto& [key, value] : *table.as_table()) {
      std::filesystem::path named = file.parent_path() / value.value_or(std::string());
      if (is_file(named)) files.push_back(std::move(named));
    }
  }
  return files;
}

struct TomlTable::Document {
  std::filesystem::path file;
  toml::table root;
  toml::table empty;
  bool has_lines = true;
};

/// A value, and where to say that it is wrong.
struct TomlTable::Node {
  [[noreturn]] void expected(std::string_view what) const { owner.fail(key, fmt::format("expected {}", what)); }

  double real(std::string_view what) const {
    if (value.is_integer()) return static_cast<double>(value.as_integer()->get());
    if (!value.is_floating_point()) expected(value.is_string() ? std::string(what) + ", without quotes" : what);
    const double number = value.as_floating_point()->get();
    if (!std::isfinite(number)) owner.fail(key, fmt::format("{} is not a finite number", number));
    return number;
  }

  int integer(std::string_view what) const {
    if (!value.is_integer()) expected(what);
    const std::int64_t number = value.as_integer()->get();
    if (number > std::numeric_limits<int>::max() || number < std::numeric_limits<int>::min()) {
      owner.fail(key, fmt::format("{} is past the limit", number));
    }
    return static_cast<int>(number);
  }

  std::string text(std::string_view what) const {
    if (!value.is_string()) expected(what);
    return value.as_string()->get();
  }

  /// A count of 0 stands for any.
  std::vector<Node> list(std::size_t count, std::string_view what) const {
    if (!value.is_array() || (count != 0 && value.as_array()->size() != count)) expected(what);
    std::vector<Node> nodes;
    for (const toml::node& element : *value.as_array()) nodes.push_back({owner, key, element});
    return nodes;
  }

  Vec3 vector(std::string_view what) const {
    const std::vector<Node> parts = list(3, what);
    return {parts[0].real(what), parts[1].real(what), parts[2].real(what)};
  }

  const TomlTable& owner;
  std::string_view key;
  const toml::node& value;
};

TomlTable::TomlTable(const std::filesystem::path& file, Keys known) {
  const auto document = std::make_shared<Document>();
  document->file = file;
  document->root = parse(file);
  document_ = document;
  table_ = &document->root;
  refuse_unknown(known);
}

TomlTable::TomlTable(const std::filesystem::path& name, std::string_view text, Keys known)
    : document_(std::make_shared<Document>(Document{.file = name, .root = parse(name, text), .has_lines = false})),
      table_(&document_->root) {
  refuse_unknown(known);
}

TomlTable::TomlTable(const TomlTable& parent, std::string name, const void* table, Keys known)
    : document_(parent.document_), table_(table), prefix_(parent.prefix_ + std::move(name) + ".") {
  refuse_unknown(known);
}

void TomlTable::refuse_unknown(Keys known) const {
  for (const auto& [key, value] : as_table(table_)) {
    if (std::ranges::find(known, key.str()) != known.end()) continue;
    const std::vector<std::string> names(known.begin(), known.end());
    const std::string hint = suggestion(key.str(), names);
    fail(key.str(), fmt::format("unknown {}{}", value.is_table() ? "table" : "key",
                                hint.empty() ? fmt::format("; the known ones are {}", fmt::join(names, ", ")) : hint));
  }
}

void TomlTable::fail(std::string_view key, std::string_view cause) const {
  const toml::node* const value = document_->has_lines ? as_table(table_).get(key) : nullptr;
  const std::string line = value == nullptr ? "" : fmt::format("line {}: ", value->source().begin.line);
  throw InputError(fmt::format("{}: {}{}{}: {}", document_->file.string(), line, prefix_, key, cause));
}

bool TomlTable::has(std::string_view key) const { return as_table(table_).contains(key); }

TomlTable::Node TomlTable::node(std::string_view key) const {
  const toml::node* const value = as_table(table_).get(key);
  if (value == nullptr) fail(key, "missing");
  return {*this, key, *value};
}

TomlTable TomlTable::table(std::string_view key, Keys known) const {
  if (has(key) && !node(key).value.is_table()) fail(key, fmt::format("expected a table, as in [{}{}]", prefix_, key));
  return {*this, std::string(key), has(key) ? node(key).value.as_table() : &document_->empty, known};
}

std::vector<TomlTable> TomlTable::tables(std::string_view key, Keys known) const {
  const std::string what = fmt::format("tables, as in [[{}{}]]", prefix_, key);
  std::vector<TomlTable> found;
  for (const Node& element : node(key).list(0, what)) {
    if (!element.value.is_table()) element.expected(what);
    found.push_back({*this, fmt::format("{}[{}]", key, found.size()), element.value.as_table(), known});
  }
  return found;
}

std::string_view TomlTable::one_of(Keys keys, bool may_be_none) const {
  std::string_view found;
  for (const std::string_view key : keys) {
    if (has(key) && !found.empty()) fail(key, fmt::format("{} is given too; keep one of them", found));
    if (has(key)) found = key;
  }
  if (found.empty() && !may_be_none) fail(*keys.begin(), fmt::format("missing; give one of {}", fmt::join(keys, ", ")));
  return found;
}

double TomlTable::real(std::string_view key) const { return node(key).real("a number"); }

double TomlTable::positive(std::string_view key) const {
  const double value = real(key);
  if (value <= 0) fail(key, fmt::format("{} is not positive", value));
  return value;
}

int TomlTable::integer(std::string_view key) const {
  return node(key).integer("a whole number, without a point or quotes");
}

bool TomlTable::flag(std::string_view key) const {
  if (!node(key).value.is_boolean()) node(key).expected("true or false, without quotes");
  return node(key).value.as_boolean()->get();
}

std::string TomlTable::text(std::string_view key) const { return node(key).text("a string in quotes"); }

std::string TomlTable::text_or_digits(std::string_view key) const {
  return node(key).value.is_integer() ? std::to_string(integer(key)) : text(key);
}

std::vector<std::string> TomlTable::texts(std::string_view key) const {
  if (node(key).value.is_string()) return {text(key)};
  constexpr std::string_view what = "a list of strings in quotes";
  std::vector<std::string> values;
  for (const Node& element : node(key).list(0, what)) values.push_back(element.text(what));
  return values;
}

std::size_t TomlTable::choice(std::string_view key, const std::vector<std::string_view>& choices) const {
  const std::string value = text(key);
  const auto found = std::ranges::find(choices, folded(value));
  if (found == choices.end()) {
    fail(key, fmt::format("'{}' is none of {}{}", value, fmt::join(choices, ", "),
                          suggestion(value, std::vector<std::string>(choices.begin(), choices.end()))));
  }
  return found - choices.begin();
}

std::filesystem::path TomlTable::path(std::string_view key) const {
  if (TableInMemory::named(text(key))) return text(key);
  std::filesystem::path file = document_->file.parent_path() / text(key);
  if (!is_file(file)) fail(key, fmt::format("there is no file {}", file.string()));
  return file;
}

std::vector<double> TomlTable::reals(std::string_view key, std::size_t count) const {
  const std::string what = fmt::format("a list of {} numbers", count);
  std::vector<double> values;
  for (const Node& element : node(key).list(count, what)) values.push_back(element.real(what));
  return values;
}

std::vector<int> TomlTable::integers(std::string_view key, std::size_t count) const {
  const std::string what = fmt::format("a list of {} whole numbers", count);
  std::vector<int> values;
  for (const Node& element : node(key).list(count, what)) values.push_back(element.integer(what));
  return values;
}

Vec3 TomlTable::vector(std::string_view key) const { return node(key).vector("a list of 3 numbers"); }

Vec3 TomlTable::one_or_three(std::string_view key) const {
  constexpr std::string_view what = "one number, or a list of 3";
  const Node given = node(key);
  if (given.value.is_array() && given.value.as_array()->size() != 1) return given.vector(what);
  const double value = (given.value.is_array() ? given.list(1, what)[0] : given).real(what);
  return {value, value, value};
}

std::array<double, 2> TomlTable::one_or_two(std::string_view key) const {
  constexpr std::string_view what = "one number, or a list of 2";
  const Node given = node(key);
  if (!given.value.is_array()) return {given.real(what), given.real(what)};
  const std::vector<Node> elements = given.list(given.value.as_array()->size() == 1 ? 1 : 2, what);
  return {elements.front().real(what), elements.back().real(what)};
}

Mat3 TomlTable::matrix(std::string_view key) const {
  constexpr std::string_view what = "a list of 3 rows, each a list of 3 numbers";
  const std::vector<Node> rows = node(key).list(3, what);
  return from_rows(rows[0].vector(what), rows[1].vector(what), rows[2].vector(what));
}

}  // namespace ewald
