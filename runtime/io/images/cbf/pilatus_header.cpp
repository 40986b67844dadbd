#include "runtime/io/images/cbf/pilatus_header.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "codelets/core/error.hpp"
#include "runtime/io/still_step.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

/// Takes the first word off the line. The specification counts all of these signs as blanks.
std::string_view take_word(std::string_view& line) {
  constexpr std::string_view blanks = " \t#=:,()";
  line.remove_prefix(std::min(line.find_first_not_of(blanks), line.size()));
  const std::string_view word = line.substr(0, line.find_first_of(blanks));
  line.remove_prefix(word.size());
  return word;
}

}  // namespace

std::optional<double> nth_number(std::string_view text, int n) {
  for (const char* at = text.data(); at != text.data() + text.size();) {
    double value = 0;
    const auto [end, error] = std::from_chars(at, text.data() + text.size(), value);
    if (error == std::errc{} && n-- == 0) return value;
    at = std::max(end, at + 1);
  }
  return std::nullopt;
}

PilatusHeader::PilatusHeader(std::string_view text) {
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!trimmed(line).starts_with('#')) continue;
    std::string keyword = folded(take_word(line));
    // As in "Silicon sensor, thickness 0.000450 m".
    if (std::string_view rest = line; take_word(rest) == "sensor" && take_word(rest) == "thickness")
      material_ = std::exchange(keyword, "sensor_thickness");
    lines_.try_emplace(std::move(keyword), line);
  }
}

std::optional<double> PilatusHeader::number(const std::string& keyword, int n) const {
  constexpr double unset = -9999;
  const auto line = lines_.find(keyword);
  const std::optional<double> value = line == lines_.end() ? std::nullopt : nth_number(line->second, n);
  return value != unset && std::isfinite(value.value_or(0)) ? value : std::nullopt;
}

std::optional<double> PilatusHeader::millimetres(const std::string& keyword, int n) const {
  const std::optional<double> value = number(keyword, n);
  return value && !mentions(keyword, "mm") ? 1000 * *value : value;
}

bool PilatusHeader::mentions(const std::string& keyword, std::string_view word) const {
  return lines_.contains(keyword) && folded(lines_.at(keyword)).find(word) != std::string::npos;
}

std::optional<double> PilatusHeader::polarization() const {
  const std::optional<double> fraction = number("polarization");
  return fraction > 0 && fraction <= 1 ? fraction : std::nullopt;  // A beamline that does not set it leaves 0.
}

FlatDetector PilatusHeader::flat_detector(int width, int height) const {
  if (mentions("detector", "12m")) throw InputError("a Pilatus 12M is curved; give the geometry with --experiment");
  FlatDetector flat{.distance = millimetres("detector_distance"), .two_theta = number("detector_2theta").value_or(0)};
  flat.panel.width = width;
  flat.panel.height = height;
  flat.panel.pixel_fast = millimetres("pixel_size", 0).value_or(0);
  flat.panel.pixel_slow = millimetres("pixel_size", 1).value_or(0);
  if (!(flat.panel.pixel_fast > 0 && flat.panel.pixel_slow > 0))
    throw InputError("the header has no usable Pixel_size; give the geometry with --experiment");
  if (const auto x = number("beam_xy", 0), y = number("beam_xy", 1); x && y) flat.beam_centre = {*x, *y};
  return flat;
}

void PilatusHeader::describe_sensor(model::Panel& panel, double wavelength) const {
  if (lines_.contains("count_cutoff")) {
    panel.trusted_max = number("count_cutoff").value_or(0);
    if (!(panel.trusted_max > 0)) throw InputError("the header has no usable Count_cutoff; give --experiment");
  }
  constexpr double usual_thickness_of_eiger = 0.45;  // Some converters from HDF5 leave the sensor out.
  if (const std::optional<double> thickness = millimetres("sensor_thickness"); thickness > 0) {
    set_sensor(panel, material_, *thickness, wavelength);
  } else if (mentions("detector", "eiger")) {
    set_sensor(panel, "Si", usual_thickness_of_eiger, wavelength);
  }
}

model::Sweep PilatusHeader::scan() const {
  const std::optional<double> increment = number("angle_increment");
  model::Sweep sweep{
      .frames = 1, .start = number("start_angle").value_or(NAN), .step = step_or_zero(increment.value_or(0))};
  for (const std::string circle : {"omega", "phi", "chi"}) {
    if (sweep.step != 0 || (increment && !mentions("oscillation_axis", circle))) continue;
    sweep.step = step_or_zero(number(circle + "_increment").value_or(0));
    if (sweep.step != 0) sweep.start = number(circle).value_or(NAN);
  }
  return sweep;
}

}  // namespace ewald::io
