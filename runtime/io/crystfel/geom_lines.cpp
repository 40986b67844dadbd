#include "runtime/io/crystfel/geom_lines.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "codelets/core/error.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io::geom {
namespace {

constexpr std::size_t max_sections = 4096, max_line_bytes = 1024;

using Keys = std::vector<std::string>;

const Keys& panel_keys() {
  static const Keys keys = [] {
    Keys all{"min_fs",
             "max_fs",
             "min_ss",
             "max_ss",
             "fs",
             "ss",
             "corner_x",
             "corner_y",
             "coffset",
             "clen",
             "res",
             "data",
             "adu_per_photon",
             "adu_per_ev",
             "max_adu",
             "flag_lessthan",
             "flag_morethan",
             "flag_equal",
             "mask_edge_pixels",
             "no_index",
             "mask",
             "mask_file",
             "mask_good",
             "mask_bad"};
    for (int i = 0; i < 8; ++i) {
      all.push_back(fmt::format("dim{}", i));
      for (const char* part : {"data", "file", "goodbits", "badbits"}) all.push_back(fmt::format("mask{}_{}", i, part));
    }
    return all;
  }();
  return keys;
}

const Keys& top_keys() {
  static const Keys keys = [] {
    Keys all = panel_keys();
    all.insert(all.end(), {"wavelength", "photon_energy", "detector_shift_x", "detector_shift_y"});
    return all;
  }();
  return keys;
}

const Keys& region_keys() {
  static const Keys keys{"min_fs", "max_fs", "min_ss", "max_ss", "min_x", "max_x", "min_y", "max_y", "panel"};
  return keys;
}

/// They are for CrystFEL's own peak search, prediction and refinement.
bool is_needless(std::string_view key) {
  return key.starts_with("group_") || key.starts_with("rigid_group") || key.starts_with("peak_") ||
         key == "bandwidth" || key == "photon_energy_bandwidth" || key == "badrow_direction";
}

void require_known(const Line& line, const std::string& key, const Keys& known) {
  if (key == "electron_voltage") line.fail("Ewald's corrections are for X-rays");
  if (key.starts_with("saturation_map")) line.fail("Ewald has one saturation value for each panel; give max_adu");
  if (key == "scanv_beamxy" || key == "rail_direction" || key == "clen_for_centering")
    line.fail("Ewald cannot move the detector with it; give the panels' positions as they are");
  if (std::ranges::count(known, key) == 0) line.fail("Ewald does not know this key" + suggestion(key, known));
}

/// For a message, which a binary file must not flood.
std::string shortened(std::string_view text) {
  constexpr std::size_t max_shown = 60;
  return std::string(text.substr(0, max_shown)) + (text.size() > max_shown ? "..." : "");
}

/// `places` has the position of each name in its list.
void add_line(const Line& line, Sections& sections, std::map<std::string, std::size_t>& places) {
  const std::size_t slash = line.name.find('/');
  const bool is_top = slash == std::string::npos;
  const std::string key = folded(is_top ? line.name : line.name.substr(slash + 1));
  if (is_needless(key)) return;
  if (line.name.size() + line.value.size() > max_line_bytes)
    line.fail(fmt::format("the line has over {} bytes", max_line_bytes));
  const bool is_region = !is_top && line.name.starts_with("bad");
  require_known(line, key, is_top ? top_keys() : is_region ? region_keys() : panel_keys());

  Section* section = &sections.top;
  if (!is_top) {
    std::vector<Section>& list = is_region ? sections.bad_regions : sections.panels;
    const auto [place, is_new] = places.emplace(trimmed(line.name.substr(0, slash)), list.size());
    if (is_new && list.size() == max_sections)
      line.fail(fmt::format("there are over {} {}", max_sections, is_region ? "bad regions" : "panels"));
    if (is_new) list.push_back({place->first, line.number, is_region ? Section().lines : sections.top.lines});
    section = &list[place->second];
  }
  // CrystFEL keeps every flag, so each value is a key of its own.
  const std::string own = key == "flag_equal" ? fmt::format("{} {}", key, line.real()) : key;
  constexpr std::size_t max_keys = 100;
  if (section->lines.size() > max_keys) line.fail("there are too many flags");
  section->lines[own] = line;
}

}  // namespace

void Line::fail(std::string_view cause) const {
  throw InputError(fmt::format("line {}: {} = {}: {}", number, shortened(name), shortened(value), cause));
}

double Line::real(std::initializer_list<std::pair<std::string_view, double>> units) const {
  if (is_location()) fail("Ewald does not look it up in the frames' file; give the number");
  std::string names;
  for (const auto& [unit, factor] : units) {
    if (!unit.empty()) names += fmt::format("{} {}", names.empty() ? " in" : " or", unit);
    if (!value.ends_with(unit)) continue;
    const std::optional<double> amount = parse_real(trimmed(value.substr(0, value.size() - unit.size())));
    if (amount && std::isfinite(*amount * factor)) return *amount * factor;
  }
  fail("expected a number" + names + (value.find(',') == std::string::npos ? "" : ", with a decimal point"));
}

double Line::positive(std::initializer_list<std::pair<std::string_view, double>> units) const {
  const double amount = real(units);
  if (amount <= 0) fail("it must be positive");
  return amount;
}

int Line::pixel() const {
  const double amount = real();
  if (amount < 0 || amount > UINT16_MAX || amount != std::floor(amount))
    fail("expected a whole number from 0 to 65535");
  return static_cast<int>(amount);
}

Vec3 Line::direction() const {
  constexpr std::string_view expected = "expected a direction, as in -0.002x +0.999y";
  std::optional<double> parts[3];
  for (std::string_view rest = value; !(rest = trimmed(rest)).empty();) {
    const std::size_t letter = rest.find_first_of("xyz");
    if (letter == std::string_view::npos || parts[rest[letter] - 'x']) fail(expected);
    const bool is_negative = rest.starts_with('-');
    const std::size_t sign = is_negative || rest.starts_with('+') ? 1 : 0;
    const std::string_view digits = trimmed(rest.substr(sign, letter - sign));
    const double amount = digits.empty() ? 1 : parse_real(digits).value_or(NAN);
    parts[rest[letter] - 'x'] = is_negative ? -amount : amount;
    rest.remove_prefix(letter + 1);
  }
  const Vec3 sum{parts[0].value_or(0), parts[1].value_or(0), parts[2].value_or(0)};
  if (!(length(sum) > 0 && std::isfinite(length(sum)))) fail(expected);
  return sum;
}

const Line* Section::find(std::string_view key) const {
  const auto found = lines.find(key);
  return found == lines.end() ? nullptr : &found->second;
}

const Line& Section::at(std::string_view key) const {
  if (const Line* const line = find(key)) return *line;
  throw InputError(fmt::format("line {}: {} has no {}, of its own or as a default above this line", first_line,
                               shortened(name), key));
}

Sections parse(std::string_view text) {
  Sections sections;
  std::map<std::string, std::size_t> places;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    line = trimmed(line.substr(0, line.find(';')));
    if (line.empty()) continue;
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos) {
      throw InputError(fmt::format("line {}: expected key = value, or a comment after ';', but found '{}'", number,
                                   shortened(line)));
    }
    add_line({number, trimmed(line.substr(0, equals)), trimmed(line.substr(equals + 1))}, sections, places);
  }
  return sections;
}

}  // namespace ewald::io::geom
