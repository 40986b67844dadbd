#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/io/images/nxmx/nxmx_master.hpp"

namespace ewald::io {
namespace {

Vec3 offset_of(const NxmxMaster& master, const std::string& step) {
  const Vec3 offset = master.has_attribute(step, "offset") ? master.vector(step, "offset") : Vec3{};
  if (offset == Vec3{}) return offset;
  return master.unit(step, master.has_attribute(step, "offset_units") ? "offset_units" : "units", "") * offset;
}

/// One value for all frames if they differ only as an encoder's readings do, or else one for each.
std::vector<double> positions_of(const NxmxMaster& master, const std::string& dataset, std::size_t frames,
                                 bool is_angle, std::string_view usual_unit = "") {
  const double max_jitter = is_angle ? 0.005 * degree : 0.02;
  std::vector<double> values = master.measures(dataset, usual_unit);
  const auto [least, most] = std::ranges::minmax(values);
  if (!(most - least > max_jitter)) return {values[0]};
  if (values.size() < frames) master.fail(dataset, "expected one position, or one for each frame");
  return values;
}

/// In pixels.
std::optional<std::array<double, 2>> beam_centre_of(const NxmxMaster& master, const model::Panel& panel) {
  const std::string x = master.detector + "/beam_center_x", y = master.detector + "/beam_center_y";
  if (!master.has(x) || !master.has(y)) return std::nullopt;
  const auto in_pixels = [&](const std::string& name, double pixel) {
    const bool is_length =
        master.has_attribute(name, "units") && !master.text_attribute(name, "units").starts_with("pix");
    return is_length ? master.measures(name)[0] / pixel : master.values(name)[0];
  };
  return std::array{in_pixels(x, panel.pixel_fast), in_pixels(y, panel.pixel_slow)};
}

/// For a file without modules. Its `geometry` group has z towards the source.
model::Panel read_flat_detector(const NxmxMaster& master, std::size_t frames, const GeometryOverrides& overrides) {
  const auto fixed = [&](const std::string& name, bool is_angle) {
    const std::vector<double> values = positions_of(master, name, frames, is_angle, is_angle ? "deg" : "m");
    if (values.size() > 1) master.fail(name, "a detector that moves between frames needs NXmx's transformations");
    return values[0];
  };
  FlatDetector flat;
  flat.panel.pixel_fast = fixed(master.detector + "/x_pixel_size", false);
  flat.panel.pixel_slow = fixed(master.detector_field({"y_pixel_size", "x_pixel_size"}).value(), false);
  flat.beam_centre = beam_centre_of(master, flat.panel);
  if (const auto name = master.detector_field({"detector_distance", "distance"})) flat.distance = fixed(*name, false);
  if (const auto name = master.detector_field({"geometry/orientation/value"})) {
    const std::vector<double> v = master.values(*name);
    if (v.size() != 6) master.fail(*name, "expected the six numbers of the fast and the slow axis");
    if (std::ranges::count(v, 0.0) < 6) {
      flat.panel.fast = unit(from_nexus({v[0], v[1], -v[2]}));
      flat.panel.slow = unit(from_nexus({v[3], v[4], -v[5]}));
    }
  }
  if (const auto name = master.detector_field({"transformations/two_theta", "goniometer/two_theta", "two_theta"})) {
    flat.two_theta = fixed(*name, true) / degree;
    if (master.has_attribute(*name, "vector") && length(master.vector(*name)) > 0)
      flat.two_theta_axis = master.vector(*name);
  }
  try {
    return flat.place(overrides);
  } catch (const InputError& error) {
    master.fail(master.detector, error.what());
  }
}

std::vector<double> wavelengths_of_energies(const NxmxMaster& master) {
  constexpr double angstroms_at_one_ev = 12398.41984;
  const std::string name = master.beam + "/incident_energy";
  const std::string units = master.has_attribute(name, "units") ? master.text_attribute(name, "units") : "";
  if (units != "eV" && units != "keV") return {NAN};
  std::vector<double> values = master.values(name);
  for (double& value : values) value = angstroms_at_one_ev / (units == "eV" ? value : 1000 * value);
  return values;
}

/// In Å: one for all frames, or one for each. A spectrum gives its mean.
std::vector<double> read_wavelengths(const NxmxMaster& master) {
  const std::string name = master.beam + "/incident_wavelength";
  if (!master.has_field(name)) return wavelengths_of_energies(master);
  std::vector<double> wavelengths = master.values(name);
  const double in_angstroms = master.unit(name, "units", "angstrom") / 1e-7;
  for (double& wavelength : wavelengths) wavelength *= in_angstroms;
  for (const char* ending : {"_weights", "_weight"}) {
    if (!master.has_field(name + ending)) continue;
    const std::vector<double> weights = master.values(name + ending);
    const hdf5::Shape shape = master.shape(name + ending);
    const std::size_t bins = shape.empty() ? 1 : shape.back();
    if (wavelengths.size() != weights.size() && wavelengths.size() != bins)
      master.fail(name + ending, "expected a weight for each wavelength");
    std::vector<double> means;
    for (std::size_t first = 0; first < weights.size(); first += bins) {
      const std::span own(&weights[first], bins);
      means.push_back(std::inner_product(own.begin(), own.end(), &wavelengths[first % wavelengths.size()], 0.0) /
                      std::reduce(own.begin(), own.end()));
    }
    return means;
  }
  if (const hdf5::Shape shape = master.shape(name); shape.size() > 1 && shape[0] > 1 && shape[0] < wavelengths.size())
    master.fail(name, "these spectra have no weights; give --wavelength");
  return wavelengths;
}

/// From the Stokes parameters I, Q and U.
void read_polarization(const NxmxMaster& master, model::Beam& beam) {
  for (const char* name : {"/incident_polarization_stokes", "/incident_polarisation_stokes"}) {
    if (!master.has_field(master.beam + name)) continue;
    const std::vector<double> stokes = master.values(master.beam + name);
    if (stokes.size() % 4 != 0) master.fail(master.beam + name, "expected four numbers");
    if (!(stokes[0] > 0)) continue;
    const double azimuth = std::atan2(stokes[2], stokes[1]) / 2;
    beam.polarization_fraction = std::min(1.0, (1 + std::hypot(stokes[1], stokes[2]) / stokes[0]) / 2);
    beam.polarization_normal = from_nexus({-std::sin(azimuth), std::cos(azimuth), 0});
    return;
  }
}

/// A panel of the whole image, with all but its place.
model::Panel read_sensor(const NxmxMaster& master, int width, int height, double wavelength) {
  model::Panel sensor{.width = width, .height = height};
  const std::optional<std::string> material = master.detector_field({"sensor_material"}),
                                   thickness = master.detector_field({"sensor_thickness"});
  // Pixels that have the correction already must not get it again.
  if (master.detector_number({"efficiency_correction_applied"}).value_or(0) == 0) {
    set_sensor(sensor, material ? master.text(*material) : "", thickness ? master.measures(*thickness, "m")[0] : 0,
               wavelength);
  }
  sensor.trusted_min = master.detector_number({"underload_value"}).value_or(0);
  sensor.trusted_max = master.saturation_value().value_or(sensor.trusted_max);
  return sensor;
}

/// For a single module. One that reaches past the image describes the whole detector of a region of interest.
bool is_part_of_image(const NxmxMaster& master, const std::string& module, int width, int height) {
  if (!master.has(module + "/data_origin") || !master.has(module + "/data_size")) return false;
  const std::vector<double> first = master.values(module + "/data_origin"), size = master.values(module + "/data_size");
  return first.size() == 2 && size.size() == 2 && first[0] + first[1] > 0 && first[0] + size[0] <= height &&
         first[1] + size[1] <= width;
}

}  // namespace

std::vector<model::Panel> read_module_layout(const NxmxMaster& master, int width, int height) {
  const std::vector<std::string> modules = master.modules();
  if (modules.empty() || (modules.size() == 1 && !is_part_of_image(master, modules[0], width, height))) return {};
  model::Detector layout;
  for (const std::string& module : modules) {
    const std::vector<int> first = master.read<int>(module + "/data_origin", 2),
                           size = master.read<int>(module + "/data_size", 2);
    if (first.size() != 2 || size.size() != 2)
      master.fail(module, "data_origin and data_size must hold two numbers each");
    if (master.has(module + "/data_stride") && master.read<int>(module + "/data_stride", 2) != std::vector{1, 1})
      master.fail(module, "a data_stride other than 1 is not supported");
    const auto [least, most] = std::minmax({first[0], first[1], size[0], size[1]});
    if (least < 0 || most > 1 << 16) master.fail(module, "data_origin and data_size must lie between 0 and 65536");
    layout.panels.push_back({.name = module.substr(module.rfind('/') + 1),
                             .width = size[1],
                             .height = size[0],
                             .image_x = first[1],
                             .image_y = first[0]});
  }
  const auto fills_image = [&](const model::Detector& own) {
    return own.image_width() == width && own.image_height() == height && !own.panels_overlap_in_image();
  };
  model::Detector swapped = layout;  // Some writers swap data_size.
  for (model::Panel& panel : swapped.panels) std::swap(panel.width, panel.height);
  return !fills_image(layout) && fills_image(swapped) ? swapped.panels : layout.panels;
}

model::Panel NxmxGeometry::Chain::at(std::size_t frame) const {
  model::Panel placed = panel;
  for (const Transformation& step : steps) {
    const double value = step.values[std::min(frame, step.values.size() - 1)];
    if (step.is_rotation) {
      const Mat3 turn = rotation(value * unit(step.vector));
      placed.origin = turn * placed.origin + step.offset;
      if (!turns_pixel_directions) continue;
      placed.fast = turn * placed.fast;
      placed.slow = turn * placed.slow;
    } else {
      placed.origin = placed.origin + value * step.vector + step.offset;
    }
  }
  return placed;
}

Vec3 NxmxGeometry::Chain::origin_without_rotations() const {
  Vec3 origin = panel.origin;
  for (const Transformation& step : steps)
    origin = origin + step.offset + (step.is_rotation ? 0 : step.values[0]) * step.vector;
  return origin;
}

NxmxGeometry::Chain NxmxGeometry::read_module(const NxmxMaster& master, const std::string& module, std::size_t frames) {
  const std::string fast = module + "/fast_pixel_direction", slow = module + "/slow_pixel_direction";
  Chain chain{{.name = module.substr(module.rfind('/') + 1),
               .origin = offset_of(master, master.has_attribute(fast, "offset") ? fast : slow),
               .fast = unit(master.vector(fast)),
               .slow = unit(master.vector(slow)),
               .pixel_fast = master.measures(fast)[0],
               .pixel_slow = master.measures(slow)[0]}};
  std::vector<std::string> names = master.chain_of(fast);
  if (names.empty()) {  // DECTRIS gives the directions in the laboratory, and only the position by a chain.
    chain.turns_pixel_directions = false;
    if (const std::string offset = module + "/module_offset"; master.has(offset)) {
      names = master.chain_of(offset);
      names.insert(names.begin(), offset);
    }
    if (names.size() < 2) std::ranges::copy(master.chain_of(master.detector), std::back_inserter(names));
  }
  for (const std::string& name : names) {
    if (!master.is_motion(name)) continue;
    const bool is_rotation = master.is_rotation(name);
    const std::vector<double> values = positions_of(master, name, frames, is_rotation);
    const bool is_idle = values == std::vector{0.0};  // Its vector may be 0 too.
    const Transformation& step = chain.steps.emplace_back(
        Transformation{is_rotation && !is_idle, master.vector(name), offset_of(master, name), values});
    if (chain.turns_pixel_directions || !step.is_rotation || !name.ends_with("two_theta")) continue;
    if (values.size() > 1) master.fail(name, "the arm moves, but the pixel directions do not depend on it");
    if (std::abs(unit(chain.panel.normal()).z) < 1 - 1e-9) continue;
    // Directions that are square to the beam lack the turn of the arm.
    for (Vec3* axis : {&chain.panel.fast, &chain.panel.slow}) *axis = rotation(values[0] * unit(step.vector)) * *axis;
  }
  return chain;
}

/// Two slips of Eiger file writers, which dxtbx mends too.
void NxmxGeometry::mend_chains(const NxmxMaster& master) {
  const auto is_upstream = [](const Chain& chain) {
    return chain.origin_without_rotations().z > 0 && chain.at(0).origin.z > 0;
  };
  if (std::ranges::all_of(chains_, is_upstream)) {
    for (Chain& chain : chains_) {
      chain.panel.origin.z *= -1;
      for (Transformation& step : chain.steps) {
        step.offset.z *= -1;
        if (!step.is_rotation) step.vector.z *= -1;
      }
    }
    notes_.emplace_back("its transformations put the detector before the sample, so their sign of z is changed");
  }

  Chain& chain = chains_[0];
  const Vec3 corner = chain.origin_without_rotations();
  if (chains_.size() > 1 || std::hypot(corner.x, corner.y) > 1e-6) return;
  const auto [x, y] = beam_centre_of(master, chain.panel).value_or(std::array{0.0, 0.0});
  if (x == 0 && y == 0) return;
  const Vec3 across = chain.panel.origin - chain.panel.position(x, y);
  if (chain.turns_pixel_directions) {
    chain.panel.origin = chain.panel.origin + across;
  } else {
    chain.steps.push_back({false, {}, across, {0}});
  }
  notes_.emplace_back("its transformations lack the beam centre, so beam_center_x and beam_center_y are added");
}

void NxmxGeometry::read_beam(const NxmxMaster& master, std::size_t frames, const GeometryOverrides& overrides) {
  const std::string name = master.beam + "/incident_wavelength";
  wavelengths_ = overrides.wavelength ? std::vector{*overrides.wavelength} : read_wavelengths(master);
  if (wavelengths_.size() != 1 && wavelengths_.size() < frames)
    master.fail(name, "expected one wavelength, or one for each frame");
  const auto first = std::ranges::find_if(wavelengths_, [](double own) { return own > 0 && std::isfinite(own); });
  if (first == wavelengths_.end()) master.fail(name, "there is no usable wavelength; give --wavelength");
  beam_.wavelength = *first;
  read_polarization(master, beam_);
}

NxmxGeometry::NxmxGeometry(const NxmxMaster& master, std::size_t frames, int width, int height,
                           const GeometryOverrides& overrides) {
  read_beam(master, frames, overrides);
  for (const std::string& module : master.modules()) chains_.push_back(read_module(master, module, frames));
  if (chains_.empty()) {
    chains_.push_back({read_flat_detector(master, frames, overrides)});
  } else {
    mend_chains(master);
  }

  const std::vector<model::Panel> layout = read_module_layout(master, width, height);
  const model::Panel sensor = read_sensor(master, width, height, beam_.wavelength);
  model::Detector detector;
  bool moves = false;
  for (std::size_t i = 0; i < chains_.size(); ++i) {
    model::Panel& panel = chains_[i].panel;
    const model::Panel& place = layout.empty() ? sensor : layout[i];
    std::tie(panel.width, panel.height, panel.image_x, panel.image_y) =
        std::tie(place.width, place.height, place.image_x, place.image_y);
    std::tie(panel.material, panel.thickness, panel.mu, panel.parallax, panel.trusted_min, panel.trusted_max) =
        std::tie(sensor.material, sensor.thickness, sensor.mu, sensor.parallax, sensor.trusted_min, sensor.trusted_max);
    detector.panels.push_back(chains_[i].at(0));
    for (const Transformation& step : chains_[i].steps) moves = moves || step.values.size() > 1;
  }
  if (!moves) chains_ = std::vector<Chain>();
  try {
    model::Detector corrected = detector;
    overrides.apply(corrected, beam_);
    corrected.validate();
    require_plausible_lengths(corrected.panels[0]);
  } catch (const InputError& error) {
    master.fail(master.detector, error.what());
  }
  first_ = std::make_shared<const model::Detector>(std::move(detector));
}

model::Beam NxmxGeometry::beam(std::size_t frame) const {
  model::Beam own = beam_;
  own.wavelength = wavelengths_[std::min(frame, wavelengths_.size() - 1)];
  if (!(own.wavelength > 0 && std::isfinite(own.wavelength))) throw InputError("this shot has no wavelength");
  return own;
}

std::shared_ptr<const model::Detector> NxmxGeometry::detector(std::size_t frame) const {
  if (chains_.empty()) return first_;
  auto detector = std::make_shared<model::Detector>();
  for (const Chain& chain : chains_) detector->panels.push_back(chain.at(frame));
  return detector;
}

void NxmxGeometry::share_detector(const NxmxGeometry& other) {
  if (*first_ == *other.first_) first_ = other.first_;
}

}  // namespace ewald::io
