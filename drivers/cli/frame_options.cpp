#include "drivers/cli/frame_options.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "drivers/cli/crystal_options.hpp"
#include "runtime/io/digests.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::cli {

namespace {

/// As in 7, 10-20 or 10:20.
io::FrameList::NumberRange parse_range(std::string_view option, std::string text) {
  const std::string typed = text;
  std::ranges::replace_if(
      text, [](char c) { return c == '-' || c == ':'; }, ' ');
  const std::vector<double> v = parse_numbers(option, text, "first,last...");
  const auto is_whole = [](double number) { return number == std::floor(number); };
  if (v.empty() || v.size() > 2 || v[0] > v.back() || !std::ranges::all_of(v, is_whole) ||
      trimmed(typed).starts_with('-') || trimmed(typed).ends_with('-') || trimmed(typed).ends_with(':'))
    throw InputError(
        fmt::format("--{} has '{}', but takes a frame's number or a rising range, as in 10-20", option, typed));
  return {static_cast<std::int64_t>(v[0]), static_cast<std::int64_t>(v.back())};
}

io::GeometryOverrides geometry_of(const FrameOptions& options) {
  io::GeometryOverrides geometry;
  if (!options.distance.empty()) geometry.distance = positive("distance", options.distance);
  constexpr double min_distance = 2, max_wavelength = 100;
  if (geometry.distance && *geometry.distance < min_distance)
    throw InputError(fmt::format("--distance is {}, but it is in mm, not in metres", options.distance));
  if (!options.wavelength.empty()) geometry.wavelength = positive("wavelength", options.wavelength);
  if (geometry.wavelength > max_wavelength)
    throw InputError(fmt::format("--wavelength is {}, but it is in Å, not in eV", options.wavelength));
  if (!options.beam_centre.empty()) {
    const std::vector<double> v = parse_numbers("beam-centre", options.beam_centre, "x,y");
    geometry.beam_centre = {v[0], v[1]};
  }
  if (!options.two_theta_axis.empty()) {
    const std::vector<double> v = parse_numbers("two-theta-axis", options.two_theta_axis, "x,y,z");
    geometry.two_theta_axis = {v[0], v[1], v[2]};
    if (!(length(*geometry.two_theta_axis) > 0)) throw InputError("--two-theta-axis must not be zero");
  }
  return geometry;
}

}  // namespace

double positive(std::string_view option, const std::string& text) {
  const double value = parse_real(trimmed(text)).value_or(0);
  if (!(value > 0 && std::isfinite(value)))
    throw InputError(fmt::format("--{} is '{}', but must be a positive number", option, text));
  return value;
}

void FrameOptions::add_to(po::options_description& options) {
  const auto text = [](auto& target, const char* name) { return po::value(&target)->value_name(name); };
  auto add = options.add_options();
  add("image-range", text(image_range, "first,last"), "take only the frames with these numbers");
  add("exclude-images", text(excluded_images, "7,10-20,..."), "leave out the frames with these numbers");
  add("beam-centre", text(beam_centre, "x,y"), "in pixels, in the place of the header's");
  add("distance", text(distance, "MM"), "from the sample to the detector, likewise");
  add("wavelength", text(wavelength, "Å"), "likewise");
  add("oscillation", text(oscillation, "[start,]width"), "of a frame in degrees, likewise");
  add("two-theta-axis", text(two_theta_axis, "x,y,z"), "of the detector's arm, if the header gives only its angle");
  add("gain", text(gain, "G"), "detector units per photon");
  add("trusted-range", text(trusted_range, "min,max"), "of the pixels, in detector units");
  add("mask", text(mask_file, "FILE"), "mask the pixels that are not 0 in this CBF, SMV or HDF5 file");
  add("mask-circle", text(masked_discs, "x,y,radius"), "mask a beam stop; each mask option may be repeated");
  add("mask-rectangle", text(masked_rectangles, "x0,y0,x1,y1"), "mask x0 <= x < x1, y0 <= y < y1");
  add("mask-pixel", text(masked_pixels, "x,y"), "mask a hot pixel");
  add("mask-ring", text(masked_rings, "d1,d2"), "mask the resolutions between these");
  add("mask-ice", po::bool_switch(&mask_ice), "mask the rings of hexagonal ice");
  add("check-md5", po::bool_switch(&check_md5), "check plain CBF files against their Content-MD5 (the default)");
  add("no-check-md5", po::bool_switch(&no_check_md5), "do not");
}

io::FrameList::Options FrameOptions::input() const {
  if (check_md5 && no_check_md5) throw InputError("give only one of --check-md5 and --no-check-md5");
  io::FrameList::Options input{.experiment = experiment,
                               .check_md5 = !no_check_md5,
                               .are_stills = stills,
                               .geometry = geometry_of(*this),
                               .mask = mask_file};
  if (!gain.empty()) input.gain = positive("gain", gain);
  if (!image_range.empty()) input.image_range = parse_range("image-range", image_range);
  for (const std::string& list : excluded_images) {
    std::istringstream parts(list);
    for (std::string part; std::getline(parts, part, ',');)
      if (!trimmed(part).empty()) input.excluded_images.push_back(parse_range("exclude-images", part));
  }
  if (!oscillation.empty()) {
    const std::vector<double> v = parse_numbers("oscillation", oscillation, "start,width...");
    if (v.empty() || v.size() > 2)
      throw InputError(fmt::format("--oscillation is '{}', but must be width or start,width", oscillation));
    input.oscillation = {v.back(), v.size() == 2 ? std::optional(v[0]) : std::nullopt};
  }
  if (trusted_range.empty()) return input;
  const std::vector<double> v = parse_numbers("trusted-range", trusted_range, "min,max");
  if (v[0] >= v[1]) throw InputError(fmt::format("--trusted-range is '{}', but must rise", trusted_range));
  input.trusted_range = {v[0], v[1]};
  return input;
}

bragg::Masks FrameOptions::masks() const {
  bragg::Masks masks;
  const auto pixel = [](double position) { return static_cast<int>(std::floor(position)); };
  if (mask_ice) masks.rings = bragg::ice_rings();
  for (const std::string& text : masked_rings) {
    const std::vector<double> v = parse_numbers("mask-ring", text, "d1,d2");
    masks.rings.push_back({std::max(v[0], v[1]), std::min(v[0], v[1])});
  }
  for (const std::string& text : masked_rectangles) {
    const std::vector<double> v = parse_numbers("mask-rectangle", text, "x0,y0,x1,y1");
    masks.rectangles.push_back({pixel(v[0]), pixel(v[1]), pixel(v[2]), pixel(v[3])});
  }
  for (const std::string& text : masked_pixels) {
    const std::vector<double> v = parse_numbers("mask-pixel", text, "x,y");
    masks.rectangles.push_back({pixel(v[0]), pixel(v[1]), pixel(v[0]) + 1, pixel(v[1]) + 1});
  }
  for (const std::string& text : masked_discs) {
    const std::vector<double> v = parse_numbers("mask-circle", text, "x,y,radius");
    masks.discs.push_back({v[0], v[1], v[2]});
  }
  return masks;
}

std::uint64_t FrameOptions::fingerprint_with(std::string more, const std::vector<std::filesystem::path>& files) const {
  std::string text = std::move(more);
  for (const auto* list : {&masked_rectangles, &masked_discs, &masked_pixels, &masked_rings})
    text += fmt::format("|{}", fmt::join(*list, ";"));
  text += fmt::format("|{}|{}|{} {} {}", gain, trusted_range, stills, check_md5, mask_ice);
  const std::string corrections =
      fmt::format("{}|{}|{}|{}|{}|{}|{}|{}{}", beam_centre, distance, wavelength, two_theta_axis, oscillation,
                  image_range, mask_file, fmt::join(excluded_images, ";"), no_check_md5 ? "|unchecked" : "");
  if (corrections.find_first_not_of('|') != std::string::npos) text += corrections;
  for (const std::filesystem::path& file : files) {
    struct stat status {};
    if (stat(file.c_str(), &status) != 0) continue;
    text = fmt::format("{} {} {} {}.{}", hash_of(text), file.filename().string(), status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec);
  }
  return hash_of(text);
}

}  // namespace ewald::cli
