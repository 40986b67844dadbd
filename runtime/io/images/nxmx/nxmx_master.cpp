#include "runtime/io/images/nxmx/nxmx_master.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <map>

#include "runtime/io/text/spelling.hpp"

namespace ewald::io {

std::mutex& hdf5_mutex() {
  static std::mutex mutex;
  return mutex;
}

bool is_hdf5(const std::filesystem::path& file) {
  std::array<char, 4> start{};
  std::ifstream(file, std::ios::binary).read(start.data(), start.size());
  return start == std::array{'\x89', 'H', 'D', 'F'};
}

long number_after(std::string_view prefix, const std::string& name) {
  const bool fits = name.starts_with(prefix) && name.size() > prefix.size() && name.size() < prefix.size() + 10 &&
                    name.find_first_not_of("0123456789", prefix.size()) == std::string::npos;
  return fits ? std::stol(name.substr(prefix.size())) : -1;
}

NxmxMaster::NxmxMaster(const std::filesystem::path& path) : Reader(path) {
  entry = find_group("", "NXentry", "entry");
  data = find_group(entry, "NXdata", "data");
  sample = find_group(entry, "NXsample", "sample");
  const std::string instrument = find_group(entry, "NXinstrument", "instrument");
  detector = find_group(instrument, "NXdetector", "detector");
  beam = find_group(instrument, "NXbeam", "beam");
  if (!has(beam + "/incident_wavelength")) {
    const std::string at_sample = find_group(sample, "NXbeam", "beam");
    if (has(at_sample + "/incident_wavelength") || !has(beam)) beam = at_sample;
  }
  choose_channel();
}

std::vector<std::string> NxmxMaster::groups_of_class(const std::string& parent, std::string_view nx_class) const {
  std::vector<std::string> groups;
  if (!parent.empty() && !has(parent)) return groups;
  for (const std::string& child : children(parent.empty() ? "/" : parent)) {
    const std::string name = fmt::format("{}/{}", parent, child);
    if (has_attribute(name, "NX_class") && text_attribute(name, "NX_class") == nx_class) groups.push_back(name);
  }
  return groups;
}

std::string NxmxMaster::find_group(const std::string& parent, std::string_view nx_class,
                                   const std::string& usual) const {
  std::string usual_path = parent + "/" + usual;
  if (has(usual_path)) return usual_path;
  std::vector<std::string> groups = groups_of_class(parent, nx_class);
  if (groups.size() > 1) {  // Beamlines add groups for their monitors and cameras.
    const char* const sign = nx_class == "NXdetector" ? "/depends_on" : nx_class == "NXdata" ? "/data" : "";
    const std::vector<std::string> all = groups;
    std::erase_if(groups, [&](const std::string& group) { return !has(group + sign); });
    if (groups.size() != 1) fail(all[0], fmt::format("{} is an {} too, and only one can be read", all[1], nx_class));
  }
  return groups.empty() ? usual_path : groups[0];
}

void NxmxMaster::choose_channel() {
  if (!has(data + "/channel")) return;
  channels = texts(data + "/channel");
  if (channels.size() < 2 || !has_attribute(data, "default_slice")) return;
  const std::vector<std::string> slice = texts_attribute(data, "default_slice");
  for (const std::string& name : slice) {
    if (const auto found = std::ranges::find(channels, name); found != channels.end())
      channel = found - channels.begin();
  }
  const long index = slice.size() > 1 ? number_after("", slice[1]) : -1;
  if (index >= 0 && index < std::ssize(channels)) channel = index;
}

bool NxmxMaster::has_field(const std::string& name) const {
  if (has(name)) return true;
  for (std::size_t end = name.size(); end > 0 && end != std::string::npos; end = name.rfind('/', end - 1)) {
    const std::string link = name.substr(0, end);
    if (!has_link(link)) continue;
    if (has(link)) break;
    const std::string file = external_link(link).first;
    fail(link, file.empty() ? "it links to something that is missing"
                            : fmt::format("it links to the file '{}', which is missing or unreadable", file));
  }
  return false;
}

std::optional<std::string> NxmxMaster::detector_field(std::initializer_list<const char*> names) const {
  for (const char* name : names) {
    if (!channels.empty()) {
      std::string own = fmt::format("{}/{}_channel/{}", detector, channels[channel], name);
      if (has_field(own)) return own;
    }
    if (std::string common = fmt::format("{}/{}", detector, name); has_field(common)) return common;
  }
  return std::nullopt;
}

std::optional<double> NxmxMaster::detector_number(std::initializer_list<const char*> names) const {
  const std::optional<std::string> field = detector_field(names);
  return field && size(*field) > 0 ? std::optional(values(*field)[0]) : std::nullopt;
}

std::optional<double> NxmxMaster::saturation_value() const {
  for (const char* name : {"saturation_value", "detectorSpecific/countrate_correction_count_cutoff",
                           "detectorSpecific/detectorModule_000/countrate_correction_count_cutoff"}) {
    if (const std::optional<double> value = detector_number({name}); value > 0) return value;
  }
  return std::nullopt;
}

std::vector<std::string> NxmxMaster::modules() const {
  std::vector<std::string> found;
  if (!has(entry + "/definition") || !has(detector)) return found;
  for (const std::string& child : children(detector)) {
    const std::string module = fmt::format("{}/{}", detector, child);
    if (has(module + "/fast_pixel_direction")) found.push_back(module);
  }
  return found;
}

std::vector<double> NxmxMaster::values(const std::string& dataset) const {
  std::vector<double> all = read<double>(dataset, std::size_t{1} << 24);
  if (all.empty()) fail(dataset, "this dataset is empty");
  return all;
}

std::vector<double> NxmxMaster::measures(const std::string& dataset, std::string_view usual_unit) const {
  std::vector<double> all = values(dataset);
  const double factor = unit(dataset, "units", usual_unit);
  for (double& value : all) value *= factor;
  return all;
}

double NxmxMaster::unit(const std::string& object, const std::string& attribute, std::string_view otherwise) const {
  static const std::map<std::string, double> units{
      {"m", 1e3},           {"meter", 1e3},       {"metre", 1e3}, {"cm", 10},         {"mm", 1},
      {"millimeter", 1},    {"millimetre", 1},    {"um", 1e-3},   {"µm", 1e-3},       {"micron", 1e-3},
      {"micrometer", 1e-3}, {"micrometre", 1e-3}, {"nm", 1e-6},   {"angstrom", 1e-7}, {"a", 1e-7},
      {"Å", 1e-7},          {"ang", 1e-7},        {"μm", 1e-3},   {"°", degree},      {"deg", degree},
      {"degree", degree},   {"rad", 1},           {"radian", 1}};
  std::string name = has_attribute(object, attribute) ? text_attribute(object, attribute) : std::string(otherwise);
  std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name.size() > 3 && name.back() == 's') name.pop_back();
  const auto found = units.find(name);
  if (found == units.end())
    fail(object, fmt::format("'{}' is {}", attribute, name.empty() ? "missing" : "the unknown unit '" + name + "'"));
  return found->second;
}

Vec3 NxmxMaster::vector(const std::string& object, const std::string& attribute) const {
  const std::vector<double> v = numbers_attribute(object, attribute);
  if (attribute == "offset" && v == std::vector{0.0}) return {};
  if (v.size() != 3) fail(object, fmt::format("'{}' must hold three numbers", attribute));
  return from_nexus({v[0], v[1], v[2]});
}

std::vector<std::string> NxmxMaster::chain_of(std::string object) const {
  constexpr std::size_t max_steps = 64;
  const auto next = [&] { return has_attribute(object, "depends_on") ? text_attribute(object, "depends_on") : "."; };
  std::string target = next();
  if (has(object + "/depends_on")) {
    object += "/depends_on";
    target = text(object);
  }
  std::vector<std::string> steps;
  for (; target != "." && !target.empty(); target = next()) {
    if (steps.size() == max_steps) fail(object, "its depends_on chain does not end");
    const std::string nearby = object.substr(0, object.rfind('/') + 1) + target;
    object = target[0] == '/' ? target : has(nearby) ? nearby : "/" + target;
    steps.push_back(object);
  }
  return steps;
}

bool NxmxMaster::is_rotation(const std::string& step) const {
  if (has_attribute(step, "transformation_type"))
    return folded(text_attribute(step, "transformation_type")) == "rotation";
  const std::string units = has_attribute(step, "units") ? folded(text_attribute(step, "units")) : "";
  return units.starts_with("deg") || units.starts_with("rad") || units == "°";
}

bool NxmxMaster::is_motion(const std::string& step) const {
  return has_attribute(step, "transformation_type") || (has_attribute(step, "units") && !std::isnan(values(step)[0]));
}

}  // namespace ewald::io
