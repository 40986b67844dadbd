#include "drivers/python/shots.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "drivers/python/arrays.hpp"
#include "drivers/python/models.hpp"
#include "drivers/python/module.hpp"
#include "runtime/io/cases/result_file.hpp"
#include "runtime/io/cases/shot_picture.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/io/text/table_in_memory.hpp"
#include "runtime/workflow/simulation/frames.hpp"

namespace ewald::python {
namespace {

using diffraction::Parameter;

struct Table {
  std::shared_ptr<const TableInMemory> columns;
};

/// A shot that has been submitted, with the request that it has there.
struct Simulation {
  const diffraction::Result& result() {
    if (!value) throw std::logic_error("the shot has no result yet");
    return *value;
  }

  simulate::Case given;
  Future<diffraction::Result> future;
  std::optional<diffraction::Result> value{};
};

Table make_table(nb::handle label, const nb::dict& given) {
  const auto name = as<std::string>({label, "label"});
  std::vector<TableInMemory::Column> columns;
  for (const auto& [key, values] : given) {
    const auto column = as<std::string>({key, name + ": a column's name"});
    columns.push_back({column, to_vector<double>(values, fmt::format("{}['{}']", name, column))});
  }
  return {TableInMemory::make(name, std::move(columns))};
}

Case read_case(nb::handle path, nb::handle toml, nb::handle parent) {
  const auto file = as<std::filesystem::path>({path, "case"});
  const auto text = as<std::optional<std::string>>({toml, "case"});
  const std::shared_ptr<simulate::SideFiles> side_files =
      parent.is_none() ? std::make_shared<simulate::SideFiles>([&own = engine()]() -> Engine& { return own; })
                       : nb::cast<const Case&>(parent).side_files;
  return without_gil([&] {
    return Case{text ? simulate::read_case(file, *text, *side_files) : simulate::read_case(file, *side_files),
                side_files};
  });
}

Shape shape_of(const diffraction::Shot& shot) {
  if (!shot.pixels.boxes().empty()) return {static_cast<std::int64_t>(shot.pixel_count())};
  return {std::ssize(shot.detector.panels), shot.detector.panel_height, shot.detector.panel_width};
}

void wait(Simulation& own) {
  if (own.value) return;
  own.given.naming_files([&] { own.value = result_of(std::move(own.future)); });
}

Simulation submit(const Case& shot, nb::handle derivatives, nb::handle curvatures, bool waits) {
  Simulation own{shot.given};
  diffraction::Request& request = own.given.request;
  if (!derivatives.is_none()) request.parameters = parameters_from({derivatives, "derivatives"});
  if (!curvatures.is_none()) read({curvatures, "curvatures"}, request.curvatures);
  diffraction::Simulator& shared = simulator();
  without_gil([&] {
    own.given.naming_files([&] { own.future = shared.submit(own.given.shot, request); });
    if (waits) wait(own);
  });
  return own;
}

/// Simulator::submit_image is one task, which suits a GPU. On cores it would leave all but one idle, and Ctrl-C
/// waiting.
template <class T>
void write_image(diffraction::Simulator& shared, diffraction::Shot shot, const Strided<T>& target, bool is_on_gpu) {
  if (is_on_gpu) return result_of(shared.submit_image(shot, target));
  shot.observations = {};
  const Array<double> image = result_of(shared.submit(shot)).image;
  for (std::size_t row = 0; row < target.rows; ++row) {
    for (std::size_t column = 0; column < target.columns; ++column)
      target.at(row, column) = static_cast<T>(image[row * target.columns + column]);
  }
}

void simulate_into(const Case& shot, nb::handle out) {
  const Borrowed image = Borrowed::to_write(out, "out");
  Shape shape = shape_of(shot.given.shot);
  if (shape[0] == 1 && image.shape().size() == 2) shape.erase(shape.begin());
  image.with_shape(shape);
  const auto fill = [&, &shared = simulator()](const auto& target) {
    without_gil(
        [&] { shot.given.naming_files([&] { write_image(shared, shot.given.shot, target, image.is_on_gpu()); }); });
  };
  if (image.has_type<float>()) return fill(image.strided<float>());
  fill(image.strided<double>());
}

/// Each column of a per-pixel array, in the shape of the pixels.
nb::dict images_of(const Simulation& own, const Array<double>& array, const std::vector<std::string>& names) {
  const Shape shape = shape_of(own.given.shot);
  Shape strides(shape.size(), std::ssize(names));
  for (std::size_t axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  nb::dict images;
  for (std::size_t i = 0; i < names.size() && !array.empty(); ++i)
    images[names[i].c_str()] = numpy_view(array.owner(), array.data() + i, nb::dtype<double>(), shape, strides);
  return images;
}

nb::dict derivatives_of(Simulation& own, bool are_second) {
  std::vector<std::string> names;
  for (const Parameter parameter : own.given.request.parameters) {
    if (!are_second || has_curvature(parameter)) names.emplace_back(name_of(parameter));
  }
  return images_of(own, are_second ? own.result().curvatures : own.result().derivatives, names);
}

nb::object likelihood_of(Simulation& own) {
  const std::optional<diffraction::Likelihood>& likelihood = own.result().likelihood;
  if (!likelihood) return nb::none();
  nb::dict derivatives;
  for (std::size_t i = 0; i < likelihood->derivatives.size(); ++i) {
    const Parameter parameter = own.given.request.parameters[i];
    const std::vector<double>& values = likelihood->derivatives[i];
    derivatives[to_python(std::string(name_of(parameter)))] =
        is_per_panel(parameter) ? to_numpy(values) : nb::cast(values[0]);
  }
  const diffraction::Shot& shot = own.given.shot;
  const auto by_row = [&](const Array<double>& array) {
    const Shape shape{shot.beam.channels(), static_cast<std::int64_t>(shot.structure_factors.rows())};
    return array.empty() ? nb::none() : to_numpy(array, shape);
  };
  std::vector<int> indices;
  for (const diffraction::Miller& hkl : own.given.table->indices) indices.insert(indices.end(), hkl.begin(), hkl.end());
  return nb::make_tuple(likelihood->target, derivatives, by_row(likelihood->scale_gradient),
                        by_row(likelihood->scale_hessian),
                        indices.empty() ? nb::none() : to_numpy(indices, {std::ssize(indices) / 3, 3}));
}

void write_simulation(Simulation& own, nb::handle path, bool is_picture) {
  const diffraction::Result& result = own.result();
  OutputFile file(as<std::filesystem::path>({path, "path"}), is_picture ? FileKind::picture : FileKind::simulated_shot);
  without_gil([&] {
    if (is_picture) {
      io::write_png(file, simulate::draw(own.given.shot, result.image.span()));
    } else {
      simulate::write_result(file, own.given, result);
    }
    file.commit();
  });
}

nb::list experiment_of(const Case& shot, nb::handle space_group) {
  const auto [a, b, c, alpha, beta, gamma] = shot.given.shot.crystal.unit_cell;
  const model::SpaceGroup group = space_group_of({space_group, "space_group"}, {a, b, c, alpha, beta, gamma});
  return to_python(std::vector{diffraction::experiment_of(shot.given.shot, group)});
}

using simulate::FrameSimulator;

FrameSimulator record(const Case& shot) {
  Engine& running = engine();
  return without_gil([&] { return FrameSimulator(running, shot.given); });
}

nb::tuple parts_of(const FrameSimulator& frames) {
  const simulate::Recording& own = frames.given().recording;
  return nb::make_tuple(frames.given().frames(),
                        to_python(std::vector<model::Experiment>{{own.beam, own.detector, own.sweep}}));
}

template <class T>
nb::object as_image(const FrameSimulator& frames, const Array<T>& pixels) {
  const model::Detector& detector = *frames.given().recording.detector;
  return to_numpy(pixels, {detector.image_height(), detector.image_width()});
}

nb::object pixels_of(const FrameSimulator& frames, std::size_t frame) {
  return as_image(frames, without_gil([&] { return result_of(frames.pixels(frame)); }));
}

void write_recording(const FrameSimulator& frames, nb::handle path) {
  const auto name = as<std::filesystem::path>({path, "path"});
  Engine& running = engine();
  without_gil([&] { simulate::write_frames(running, frames.given(), name); });
}

}  // namespace

std::vector<Parameter> parameters_from(const Argument& names) {
  std::vector<Parameter> parameters;
  for (const Argument& each : names.items()) {
    const auto name = as<std::string>(each);
    const std::optional<Parameter> parameter = diffraction::parameter_named(name);
    if (!parameter) {
      std::vector<std::string> known;
      for (const Parameter other : diffraction::all_parameters()) known.emplace_back(name_of(other));
      names.fail("unknown parameter '" + name + "'" + suggestion(name, known));
    }
    if (std::ranges::count(parameters, *parameter) == 0) parameters.push_back(*parameter);
  }
  return parameters;
}

diffraction::Simulator& simulator() {
  Engine& running = engine();
  static auto* const shared =
      new diffraction::Simulator(running);  // Never destroyed, like an object that Python leaks.
  return *shared;
}

void bind_shots(nb::module_& module) {
  nb::class_<Table>(module, "Table").def_prop_ro("name", [](const Table& own) {
    return to_python(own.columns->name());
  });
  nb::class_<Case>(module, "Case").def_prop_ro("shape", [](const Case& own) {
    nb::list extents;
    for (const std::int64_t extent : shape_of(own.given.shot)) extents.append(extent);
    return nb::tuple(extents);
  });
  nb::class_<Simulation>(module, "Simulation")
      .def("wait", [](Simulation& own) { without_gil([&] { wait(own); }); })
      .def("cancel", [](Simulation& own) { own.future.cancel(); })
      .def("image", [](Simulation& own) { return to_numpy(own.result().image, shape_of(own.given.shot)); })
      .def("derivatives", derivatives_of)
      .def("means",
           [](Simulation& own) {
             return images_of(own, own.result().means, {"wavelength", "h", "k", "l"});
           })
      .def("solid_angle_polarization",
           [](Simulation& own) {
             const Array<double>& values = own.result().solid_angle_polarization;
             return values.empty() ? nb::none() : to_numpy(values, shape_of(own.given.shot));
           })
      .def("likelihood", likelihood_of);
  nb::class_<FrameSimulator>(module, "Recording")
      .def("parts", parts_of)
      .def("pixels", pixels_of)
      .def("background", [](const FrameSimulator& own) { return as_image(own, own.background()); });
  EWALD_DEFINE(module, record, write_recording, make_table, read_case, submit, simulate_into, write_simulation,
               experiment_of);
}

}  // namespace ewald::python
