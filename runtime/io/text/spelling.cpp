#include "runtime/io/text/spelling.hpp"

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace ewald {
namespace {

/// Counts insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> older(b.size() + 1), old(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    older = old;
    old = row;
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const auto* const unit = reinterpret_cast<const unsigned char*>(&bytes[at]);
    units +=
        static_cast<char16_t>(big_endian ? boost::endian::load_big_u16(unit) : boost::endian::load_little_u16(unit));
  }
  return boost::locale::conv::utf_to_utf<char>(units);
}

std::optional<double> parse_strictly(std::string_view text) {
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size() || failure == std::errc::invalid_argument) return {};
  if (failure == std::errc::result_out_of_range) return std::strtod(std::string(text).c_str(), nullptr);
  return value;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view no_break = "\xC2\xA0";
  const auto is_blank = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && (is_blank(text.front()) || text.starts_with(no_break))) {
    text.remove_prefix(is_blank(text.front()) ? 1 : 2);
  }
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(no_break))) {
    text.remove_suffix(is_blank(text.back()) ? 1 : 2);
  }
  return text;
}

std::string folded(std::string_view name) {
  std::string result;
  for (const char c : trimmed(name)) {
    if (c != ' ' && c != '-' && c != '_') {
      result += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
    } else if (!result.ends_with('_')) {
      result += '_';
    }
  }
  return result;
}

std::string suggestion(std::string_view word, std::span<const std::string> known) {
  const std::string typed = folded(word.substr(0, 100));
  const std::string* nearest = nullptr;
  std::size_t least = std::min<std::size_t>(4, typed.size() / 3 + 1 + (typed.size() == 2 ? 1 : 0));
  for (const std::string& name : known) {
    const std::string candidate = folded(name);
    const bool lacks_unit = candidate.starts_with(typed + '_');
    const std::size_t distance = lacks_unit ? 1 : edit_distance(typed, candidate);
    if (distance < least) {
      least = distance;
      nearest = &name;
    }
  }
  return nearest != nullptr ? "; did you mean '" + *nearest + "'?" : "";
}

std::optional<double> parse_real(std::string_view text) {
  if (const std::optional<double> value = parse_strictly(text)) return value;
  std::string plain(trimmed(text));
  constexpr std::string_view minus = "\xE2\x88\x92";
  for (std::size_t at = 0; (at = plain.find(minus, at)) != std::string::npos;) plain.replace(at, minus.size(), "-");
  if (plain.starts_with('+') && !plain.starts_with("+-")) plain.erase(0, 1);
  if (const std::size_t at = plain.find_first_of("dD"); at != std::string::npos) plain[at] = 'e';
  return parse_strictly(plain);
}

std::string plain_text(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) bytes = from_utf16(bytes, bytes[0] == '\xFE');
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  std::size_t kept = bytes.find('\r');
  if (kept == std::string::npos) return bytes;
  for (std::size_t at = kept; at < bytes.size(); ++at) {
    if (bytes[at] != '\r') {
      bytes[kept++] = bytes[at];
    } else if (bytes[at + 1] != '\n') {
      bytes[kept++] = '\n';
    }
  }
  bytes.resize(kept);
  return bytes;
}

}  // namespace ewald
