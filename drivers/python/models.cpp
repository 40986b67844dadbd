#include "drivers/python/models.hpp"

#include <algorithm>
#include <cmath>

#include "drivers/python/calls.hpp"
#include "drivers/python/module.hpp"
#include "runtime/io/crystfel/geom_file.hpp"
#include "runtime/io/dials/expt.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::python {
namespace {

// Each list serves both directions. It gives the members that the dataclass has under these names.
void fields(model::Beam& beam, const auto& visit) {
  EWALD_VISIT(beam, wavelength, direction, polarization_normal, polarization_fraction);
}

void fields(model::Panel& panel, const auto& visit) {
  EWALD_VISIT(panel, origin, fast, slow, pixel_fast, pixel_slow, width, height, image_x, image_y, name, material,
              thickness, mu, parallax, trusted_min, trusted_max, gain, pedestal, mask);
}

void fields(model::Sweep& scan, const auto& visit) { EWALD_VISIT(scan, frames, step, start, first_frame, axis, mount); }

void fields(model::Mosaic& mosaic, const auto& visit) { EWALD_VISIT(mosaic, sigma0, eta); }

void fields(model::Profile& profile, const auto& visit) { EWALD_VISIT(profile, mosaicity, window, broadening); }

void fields(model::Drift& drift, const auto& visit) { EWALD_VISIT(drift, first_z, last_z, reciprocals); }

void fields(model::SpotModel& spots, const auto& visit) {
  EWALD_VISIT(spots, scale, b_factor, domain_covariance, mosaic_covariance, divergence_mrad, bandwidth, lines,
              mosaic_blocks, oversample, sensor_layers);
}

nb::object model_class(const char* name) { return nb::module_::import_("ewald._models").attr(name); }

template <class T>
T fields_from(const Argument& given) {
  T model;
  fields(model, [&](const char* key, auto& value) { read(given.attribute(key), value); });
  return model;
}

nb::object member(const model::SpotModel::Line& line) { return nb::make_tuple(line.wavelength, line.weight); }
nb::object member(const std::array<double, 2>& pair) { return nb::make_tuple(pair[0], pair[1]); }
nb::object member(const model::Rectangle& box) { return nb::make_tuple(box.x0, box.y0, box.x1, box.y1); }

template <class T>
nb::object member(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else {
    return to_python(value);
  }
}

template <class T>
nb::object member(const std::vector<T>& values) {
  nb::list all;
  for (const T& value : values) all.append(member(value));
  return nb::tuple(all);
}

template <class T>
nb::object instance(const char* class_name, T model) {
  nb::dict members;
  fields(model, [&](const char* key, const auto& value) { members[key] = member(value); });
  return model_class(class_name)(**members);
}

void normalize(const Argument& given, Vec3& direction) {
  given.require(length(direction) > 0 && std::isfinite(length(direction)), "a direction must not be zero");
  constexpr double rounding = 1e-14;
  if (std::abs(length(direction) - 1) > rounding) direction = unit(direction);
}

model::Experiment experiment_from(const Argument& given, Detectors& detectors) {
  const auto optional = [&](const char* key) {
    const Argument member = given.attribute(key);
    return member.value.is_none() ? std::nullopt : std::optional(member);
  };
  model::Experiment experiment{.beam = {.wavelength = 0}};
  if (const auto beam = optional("beam")) read(*beam, experiment.beam);
  if (const auto detector = optional("detector")) experiment.detector = detectors.from_python(*detector);
  read(given.attribute("crystal"), experiment.crystal);
  if (const auto scan = optional("scan")) read(*scan, experiment.sweep);
  if (const auto profile = optional("profile")) experiment.profile = fields_from<model::Profile>(*profile);
  if (const auto drift = optional("drift")) {
    const model::Drift& own = experiment.drift = fields_from<model::Drift>(*drift);
    const model::Sweep& scan = experiment.sweep;
    drift->require(own.reciprocals.size() > 1 && own.first_z < own.last_z && own.first_z <= scan.first_frame - 1,
                   "it needs two matrices or more, and a range of z that rises from the scan's start or before");
    for (const Mat3& matrix : own.reciprocals)
      drift->check([&] { model::UnitCell::of_axes(inverse(matrix)).validate(); });
  }
  if (const auto spots = optional("spot_model")) experiment.spot_model = fields_from<model::SpotModel>(*spots);
  read(given.attribute("identifier"), experiment.identifier);
  for (const Argument& image : given.attribute("images").items()) {
    const std::vector<Argument> parts = image.items(2);
    experiment.images.push_back({as<std::filesystem::path>(parts[0]), as<std::optional<std::size_t>>(parts[1])});
  }
  return experiment;
}

bool has_geometry(const model::Experiment& experiment) { return experiment.detector && experiment.beam.wavelength > 0; }

void require_geometry(const Argument& given, const model::Experiment& experiment) {
  given.require(has_geometry(experiment), "it needs a beam and a detector");
}

/// What an ewald.Experiments holds.
struct ExperimentList {
  std::vector<model::Experiment> experiments;
};

nb::object cell_of_axes(nb::handle axes) { return to_python(model::UnitCell::of_axes(as<Mat3>({axes, "axes"}))); }
nb::object axes_of_cell(nb::handle cell) { return to_python(as<model::UnitCell>({cell, "cell"}).axes()); }

nb::list read_experiments(nb::handle path) {
  const auto file = as<std::filesystem::path>({path, "path"});
  return to_python(without_gil(
      [&] { return io::is_geom_file(file) ? std::vector{io::GeomFile(file).experiment()} : io::read_expt(file); }));
}

void write_experiments(nb::handle path, nb::handle given) {
  const std::vector<model::Experiment> experiments = experiments_from({given, "experiments"});
  if (experiments.empty()) throw InputError("experiments: there are none");
  OutputFile file(as<std::filesystem::path>({path, "path"}), FileKind::experiments);
  without_gil([&] {
    file.write([&](std::ostream& out) { out << io::format_expt(experiments); });
    file.commit();
  });
}

}  // namespace

void read(const Argument& given, model::Beam& beam) {
  beam = fields_from<model::Beam>(given);
  given.require(beam.wavelength > 0, "the wavelength must be positive");
  given.require(beam.polarization_fraction >= 0 && beam.polarization_fraction <= 1,
                "the polarization fraction must lie between 0 and 1");
  normalize(given, beam.direction);
  normalize(given, beam.polarization_normal);
}

void read(const Argument& given, model::Crystal& crystal) {
  read(given.attribute("axes"), crystal.axes);
  given.check([&] { crystal.cell().validate(); });
  crystal.space_group = space_group_of(given.attribute("space_group"), crystal.cell());
  const Argument mosaic = given.attribute("mosaic");
  if (mosaic.value.is_none()) return;
  crystal.mosaic = fields_from<model::Mosaic>(mosaic);
  mosaic.require(crystal.mosaic->sigma0 > 0, "sigma0 must be positive");
}

void read(const Argument& given, model::Rectangle& box) {
  constexpr int max_pixel = 1 << 29;
  const std::vector<Argument> edges = given.items(4);
  const auto edge = [&](int i) { return static_cast<int>(whole_number(edges[i], -max_pixel, max_pixel)); };
  box = {edge(0), edge(1), edge(2), edge(3)};
}

void read(const Argument& given, model::SpotModel::Line& line) {
  const auto [wavelength, weight] = as<std::array<double, 2>>(given);
  line = {wavelength, weight};
}

void read(const Argument& given, model::Sweep& scan) {
  constexpr int max_frames = 1 << 21, max_number = 1'000'000'000;
  constexpr double max_squared_error = 1e-4;
  scan = fields_from<model::Sweep>(given);
  given.require(scan.frames > 0 && scan.frames <= max_frames, "it must have 1 to 2 million frames");
  given.require(scan.first_frame >= 0 && scan.first_frame <= max_number, "the first frame must be 0 to 1e9");
  given.require(std::abs(scan.step) >= 1e-4 && std::abs(scan.step) <= 180, "the step must be 0.0001 to 180 degrees");
  const Mat3 error = scan.mount * transposed(scan.mount) - Mat3{};
  given.require(dot(error, error) < max_squared_error, "the mount is no rotation");
  normalize(given, scan.axis);
}

nb::object to_python(const model::Beam& beam) { return instance("Beam", beam); }
nb::object to_python(const model::Sweep& scan) { return scan.step == 0 ? nb::none() : instance("Scan", scan); }

nb::object to_python(const model::Crystal& crystal) {
  return model_class("Crystal")(to_python(crystal.axes), to_python(crystal.space_group.name()),
                                crystal.mosaic ? instance("Mosaic", *crystal.mosaic) : nb::none());
}

nb::object to_python(const model::Verdict& verdict) {
  nb::list findings;
  for (const auto& [grade, reason] : verdict.findings)
    findings.append(nb::make_tuple(to_python(std::string(name_of(grade))), to_python(reason)));
  return model_class("Verdict")(to_python(std::string(name_of(verdict.grade()))), nb::tuple(findings));
}

std::shared_ptr<const model::Detector> Detectors::from_python(const Argument& given) {
  if (detector_ && given.value.is(object_)) return detector_;
  model::Detector detector;
  for (const Argument& each : given.attribute("panels").items()) {
    model::Panel& panel = detector.panels.emplace_back(fields_from<model::Panel>(each));
    normalize(each, panel.fast);
    normalize(each, panel.slow);
  }
  given.check([&] { detector.validate(); });
  given.require(!detector.panels_overlap_in_image(), "its panels overlap in the image; set image_x and image_y");
  object_ = given.value;
  return detector_ = std::make_shared<const model::Detector>(std::move(detector));
}

nb::object Detectors::to_python(const std::shared_ptr<const model::Detector>& detector) {
  if (!detector) return nb::none();
  if (detector_ && (detector == detector_ || *detector == *detector_)) return object_;
  nb::list panels;
  for (const model::Panel& panel : detector->panels) panels.append(instance("Panel", panel));
  object_ = model_class("Detector")(nb::tuple(panels));
  detector_ = detector;
  return object_;
}

model::Experiment experiment_from(const Argument& given) {
  Detectors detectors;
  model::Experiment experiment = experiment_from(given, detectors);
  require_geometry(given, experiment);
  return experiment;
}

std::vector<model::Experiment> experiments_from(const Argument& given, bool need_detectors) {
  const nb::object native = nb::getattr(given.value, "_native", nb::none());
  if (nb::isinstance<ExperimentList>(native)) {
    const std::vector<model::Experiment>& listed = nb::cast<const ExperimentList&>(native).experiments;
    if (need_detectors && !std::ranges::all_of(listed, has_geometry)) given.fail("each needs a beam and a detector");
    return listed;
  }
  Detectors detectors;
  std::vector<model::Experiment> experiments;
  for (const Argument& each : given.items()) {
    experiments.push_back(experiment_from(each, detectors));
    if (need_detectors) require_geometry(each, experiments.back());
  }
  return experiments;
}

nb::list to_python(std::span<const model::Experiment> experiments) {
  Detectors detectors;
  nb::list all;
  for (const model::Experiment& own : experiments) {
    nb::list images;
    for (const auto& [file, index] : own.images)
      images.append(nb::make_tuple(to_python(file.string()), index ? nb::cast(*index) : nb::none()));
    all.append(model_class("Experiment")(
        own.beam.wavelength > 0 ? to_python(own.beam) : nb::none(), detectors.to_python(own.detector),
        own.crystal ? to_python(*own.crystal) : nb::none(), to_python(own.sweep),
        own.is_sweep() ? instance("Profile", own.profile) : nb::none(),
        own.drift.reciprocals.size() > 1 ? instance("Drift", own.drift) : nb::none(), to_python(own.identifier),
        nb::tuple(images), own.spot_model ? instance("SpotModel", *own.spot_model) : nb::none()));
  }
  return all;
}

nb::object unconverted(std::vector<model::Experiment> experiments) {
  return model_class("Experiments")(ExperimentList{std::move(experiments)});
}

void bind_models(nb::module_& module) {
  nb::class_<ExperimentList>(module, "ExperimentList")
      .def("size", [](const ExperimentList& own) { return own.experiments.size(); })
      .def("has_sweeps",
           [](const ExperimentList& own) { return std::ranges::any_of(own.experiments, &model::Experiment::is_sweep); })
      .def("converted", [](const ExperimentList& own) { return to_python(own.experiments); });
  EWALD_DEFINE(module, read_experiments, write_experiments, cell_of_axes, axes_of_cell);
}

}  // namespace ewald::python
