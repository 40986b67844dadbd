#include "drivers/report/text.hpp"

#include <fmt/core.h>

#include <boost/locale/utf.hpp>
#include <cmath>
#include <initializer_list>

namespace ewald::report {
namespace {

namespace utf = boost::locale::utf;

constexpr char replacement[] = "\uFFFD";

/// `escape` says what stands for an ASCII character.
std::string translated(std::string_view text, std::string (*escape)(char)) {
  std::string result;
  while (!text.empty()) {
    const char* end = text.begin();
    const utf::code_point letter = utf::utf_traits<char>::decode(end, text.end());
    const bool is_valid = letter != utf::illegal && letter != utf::incomplete;
    const std::size_t length = is_valid ? end - text.begin() : 1;
    result += !is_valid ? replacement : length == 1 ? escape(text[0]) : std::string(text.substr(0, length));
    text.remove_prefix(length);
  }
  return result;
}

std::string printable(char letter) {
  return letter >= ' ' || letter == '\n' || letter == '\t' ? std::string(1, letter) : replacement;
}

std::string in_units(double value, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  const int decimals = unit == units.begin() || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f} {}", value, decimals, *unit);
}

}  // namespace

std::string html_text(std::string_view text) {
  return translated(text, [](char letter) {
    const bool is_markup = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    return is_markup ? fmt::format("&#{};", int{letter}) : printable(letter);
  });
}

std::string json_string(std::string_view text) {
  const auto escape = [](char letter) {
    const bool is_special = letter < ' ' || std::string_view("\"'\\<>&").find(letter) != std::string_view::npos;
    return is_special ? fmt::format("\\u{:04x}", int{letter}) : std::string(1, letter);
  };
  return '"' + translated(text, escape) + '"';
}

std::string dot_string(std::string_view text) {
  const auto escape = [](char letter) -> std::string {
    switch (letter) {
      case '"': return "\\\"";
      case '\\': return "\\\\";
      case '\n': return "\\n";
      case '&': return "&amp;";  // Graphviz reads entities in every label.
      default: return printable(letter);
    }
  };
  return '"' + translated(text, escape) + '"';
}

std::string csv_cell(std::string_view text) {
  std::string cell = translated(text, [](char letter) { return letter == '"' ? "\"\"" : printable(letter); });
  const std::size_t first = cell.find_first_not_of(" \t\n");
  if (first != std::string::npos && cell.find_first_of("=+-@") == first) cell.insert(0, "'");
  return cell.find_first_of(",;\"\n\t") == std::string::npos ? cell : '"' + cell + '"';
}

std::string duration(double seconds) { return seconds == 0 ? "0" : in_units(1e9 * seconds, {"ns", "µs", "ms", "s"}); }

std::string size(double bytes) { return in_units(bytes, {"B", "kB", "MB", "GB", "TB"}); }

std::string rounded_to(double value, int digits) {
  return std::isfinite(value) ? fmt::format("{:.{}f}", value, digits) : "-";
}

std::string percent(double share) { return fmt::format("{:.0f} %", 100 * share); }

}  // namespace ewald::report
