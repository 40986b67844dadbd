// The steps from frames to integrated reflections, one at a time.
#include "drivers/python/frames.hpp"
#include "drivers/python/module.hpp"
#include "drivers/python/settings.hpp"
#include "drivers/python/tables.hpp"
#include "runtime/io/reflections/spot_input.hpp"

namespace ewald::python {
namespace {

std::vector<Vec3> likely_axes(bool has_axis) { return workflow::likely_axes({.has_axis = has_axis}, {}); }

nb::object find_spots(const Frames& frames, const nb::dict& keywords) {
  Options options(keywords);
  const bragg::Settings settings = settings_from(options);
  options.refuse_others();
  const workflow::FrameSeries& series = frames.only_series();
  Engine& running = engine();
  model::Dataset spots = without_gil([&] { return bragg::find_spots(running, settings, series.source, series.known); });
  frames.renumber(spots);
  return to_python(std::move(spots));
}

std::vector<bragg::Pattern> patterns_of(const model::Dataset& spots) {
  if (!spots.experiments.empty() && spots.experiments[0].is_sweep())
    return {{spots.experiments[0], bragg::link_spots(spots.table, spots.experiments[0]).chains()}};
  std::vector<bragg::Pattern> patterns;
  std::size_t row = 0;
  for (const model::ReflectionTable::Crystal& entry : spots.table.crystals) {
    if (patterns.empty() || !entry.shares_frame) patterns.push_back({spots.experiments.at(entry.experiment), {}});
    for (const bragg::Spot& spot : bragg::spots_of(spots.table, row, entry.count))
      patterns.back().spots.push_back({spot.x, spot.y, 0, spot.intensity, spot.panel});
    row += entry.count;
  }
  return patterns;
}

nb::tuple find_lattice(nb::handle packed, nb::handle path, bool has_axis) {
  const model::Dataset spots = dataset_from(packed);
  const auto file = as<std::optional<std::filesystem::path>>({path, "spots"});
  Engine& running = engine();
  const bragg::Autoindexing found = without_gil([&] {
    std::vector<bragg::Pattern> patterns =
        file ? io::read_spots(*file, spots.experiments, spots.experiments.size() == 1) : patterns_of(spots);
    for (bragg::Pattern& pattern : patterns) pattern.experiment.crystal.reset();
    return bragg::autoindex(running, patterns, likely_axes(has_axis));
  });
  if (!found.cell) return nb::make_tuple(nb::none(), nb::none(), nb::none(), nb::list(), to_python(found.verdict));
  return nb::make_tuple(to_python(found.cell->cell), to_python(found.cell->space_group.name()),
                        to_python(found.candidates.back().lattice.symbol), to_python(found.experiments),
                        to_python(found.verdict));
}

nb::object index_spots(nb::handle packed, bool has_axis, const nb::dict& keywords) {
  const model::Dataset spots = dataset_from(packed);
  Options options(keywords);
  bragg::SweepSettings settings;
  settings.known_cell = known_cell_from(options);
  settings.likely_axes = likely_axes(has_axis);
  options.take("refine_detector", settings.refines_geometry);
  options.refuse_others();
  Engine& running = engine();
  return to_python(without_gil([&] { return bragg::index_spots(running, settings, spots); }));
}

nb::tuple refine_geometry(nb::handle packed, const nb::dict& keywords) {
  const model::Dataset indexed = dataset_from(packed);
  Options options(keywords);
  bragg::GeometrySettings settings;
  for (const auto& [name, freedom] : {std::pair{"detector_shift", &settings.detector_shift},
                                      {"distance", &settings.distance},
                                      {"detector_tilt", &settings.detector_tilt},
                                      {"detector_twist", &settings.detector_twist},
                                      {"beam_tilt", &settings.beam_tilt},
                                      {"beam_turn", &settings.beam_turn},
                                      {"axis", &settings.axis},
                                      {"orientation", &settings.orientation},
                                      {"cell", &settings.cell}}) {
    options.take(name, freedom->sigma);
    if (freedom->sigma < 0) throw InputError(std::string(name) + ": it must not be negative");
  }
  options.take("common_cell", settings.has_common_cell);
  options.take_positive("scan_interval_deg", settings.scan_interval_deg);
  options.take_positive("max_iterations", settings.max_iterations);
  options.refuse_others();
  Engine& running = engine();
  const bragg::GeometryFit fit = without_gil([&] { return bragg::refine_geometry(running, indexed, settings); });
  nb::dict shared;
  for (const auto& [name, change, sigma] : fit.shared)
    shared[to_python(std::string(name))] = nb::make_tuple(change, sigma);
  return nb::make_tuple(to_python(fit.has_converged() ? "" : std::string(explanation_of(fit.status))),
                        unconverted(fit.experiments), fit.inliers, fit.rms_distance, shared);
}

nb::dict predict(nb::handle given, const nb::dict& keywords) {
  const Argument argument(given, "experiment");
  const model::Experiment experiment = experiment_from(argument);
  argument.require(experiment.crystal.has_value(), "it has no crystal");
  bragg::Settings settings{.radii = bragg::Radii{}};
  Options(keywords).take_positive("d_min", settings.d_min);
  Engine& running = engine();
  if (experiment.is_sweep())
    return columns_of(without_gil([&] { return bragg::predict_sweep(running, experiment, settings.d_min); }));
  argument.require(experiment.crystal->mosaic.has_value(), "the crystal of a still needs its mosaic");
  // A still's prediction is a stage of its frame, so it gets a blank one.
  const bragg::ImageShape shape{experiment.detector->image_width(), experiment.detector->image_height()};
  argument.require(shape.pixels() <= bragg::max_pixels, "its detector has over 2^28 pixels");
  const bragg::FrameResult result = without_gil([&] {
    const Array<std::uint8_t> blank = running.array<std::uint8_t>(shape.pixels());
    std::ranges::fill(blank, 0);
    const bragg::Packing packing{bragg::Encoding::raw, 1, false, 0, static_cast<std::uint32_t>(blank.size())};
    const bragg::Frame frame{.image = {blank, packing, shape.width, shape.height},
                             .beam = experiment.beam,
                             .detector = experiment.detector,
                             .crystals = {*experiment.crystal}};
    return result_of(bragg::Integrator(running, settings).process({frame}))[0];
  });
  if (!result.damage.empty()) argument.fail(result.damage);
  return columns_of(result.reflections);
}

nb::object integrate_indexed(const Frames& frames, nb::handle packed, const nb::dict& keywords) {
  const model::Dataset indexed = dataset_from(packed);
  Options options(keywords);
  bragg::SweepSettings settings{settings_from(options)};
  options.take("sweep_flux", settings.normalizes_flux);
  options.refuse_others();
  const bragg::FrameSource& source = frames.only_series().source;
  Engine& running = engine();
  model::Dataset measured = without_gil([&] { return bragg::integrate(running, settings, indexed, source); });
  frames.renumber(measured);
  frames.name_images(measured);
  return to_python(std::move(measured));
}

/// Keeps the detector's tables from one call to the next.
struct CentreIntegrator {
  bragg::Integrator integrator;
  FrameConverter convert{};
};

CentreIntegrator centre_integrator(const nb::dict& keywords) {
  Options options(keywords);
  const bragg::Settings settings = settings_from(options);
  options.refuse_others();
  return {bragg::Integrator(engine(), settings)};
}

nb::dict integrate_centres(CentreIntegrator& own, nb::handle given, const nb::dict& centres) {
  bragg::Frame frame = own.convert({given, "frame"});
  frame.crystals.clear();
  frame.centres = centres_from(centres);
  Engine& running = engine();
  const bragg::FrameResult result = without_gil([&] {
    frame.image.bytes = for_tasks(running, frame.image.bytes);
    return result_of(own.integrator.process({frame}))[0];
  });
  if (!result.damage.empty()) throw InputError("centres: " + result.damage);
  return columns_of(result.measurements);
}

}  // namespace

void bind_steps(nb::module_& module) {
  const nb::class_<CentreIntegrator> integrator(module, "CentreIntegrator");
  EWALD_DEFINE(module, find_spots, find_lattice, index_spots, refine_geometry, predict, integrate_indexed,
               centre_integrator, integrate_centres);
}

}  // namespace ewald::python
