#include "drivers/python/frames.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "drivers/python/module.hpp"
#include "drivers/python/settings.hpp"
#include "runtime/engine/transfer.hpp"
#include "runtime/workflow/exports/frame_files.hpp"

namespace ewald::python {
namespace {

Frames open_frames(nb::handle paths, const nb::dict& keywords) {
  const auto files = as<std::vector<std::filesystem::path>>({paths, "frames"});
  Options options(keywords);
  const io::FrameList::Options input = frame_options(options);
  options.refuse_others();
  Engine& running = engine();
  std::vector<std::string> notes;
  Frames frames = without_gil([&] {
    const auto list = std::make_shared<io::FrameList>(std::vector<std::string>(files.begin(), files.end()), input);
    list->inspect(running);
    notes = list->notes();
    return Frames{workflow::series_of(running, list), list->files(), !input.experiment.empty()};
  });
  if (frames.has_given_geometry) frames.files.push_back(input.experiment);
  for (const std::string& note : notes) nb::module_::import_("ewald._verdicts").attr("note")(to_python(note));
  return frames;
}

Frames hold_frames(nb::handle given, nb::handle experiment) {
  FrameConverter convert;
  const auto frames = std::make_shared<std::vector<bragg::Frame>>();
  for (const nb::handle each : given) frames->push_back(convert({each, fmt::format("frames[{}]", frames->size())}));
  if (frames->empty()) throw InputError("frames: there are none");
  const auto read = [frames, &running = engine()](std::size_t index) {
    bragg::Frame frame = frames->at(index);
    frame.image.bytes = for_tasks(running, frame.image.bytes);
    return frame;
  };
  workflow::FrameSeries series{.source = {read, frames->size()}};
  if (experiment.is_none()) return {{series}};
  series.known = experiment_from({experiment, "experiment"});
  if (std::cmp_not_equal(series.known.sweep.frames, frames->size())) {
    throw InputError(fmt::format("frames: there are {}, but the experiment's scan has {}", frames->size(),
                                 series.known.sweep.frames));
  }
  series.has_axis = as<bool>(Argument(experiment, "experiment").attribute("scan").attribute("has_axis"));
  return {{series}};
}

/// For each series: its length, its scan, and whether that has an axis.
nb::list series_of(const Frames& frames) {
  nb::list all;
  for (const workflow::FrameSeries& series : frames.series)
    all.append(nb::make_tuple(series.source.count.value_or(0), to_python(series.known.sweep), series.has_axis));
  return all;
}

nb::object numbers_of(const Frames& frames) {
  std::vector<std::int64_t> numbers;
  for (const workflow::FrameSeries& series : frames.series) {
    for (std::size_t i = 0; i < series.source.count; ++i)
      numbers.push_back(series.name ? series.name(i).number
                                    : series.known.sweep.first_frame + static_cast<std::int64_t>(i));
  }
  return to_numpy(std::move(numbers));
}

/// The image in photons, with the frame's beam, detector and crystals.
nb::tuple decode(const Frames& frames, std::size_t series, std::size_t index, const nb::dict& keywords) {
  Options options(keywords);
  const bragg::Settings settings{.masks = masks_from(options)};
  const bragg::FrameSource& source = frames.series.at(series).source;
  if (index >= source.count) throw nb::index_error("there is no such frame");
  Engine& running = engine();
  bragg::Frame frame;
  Array<std::int32_t> photons;
  without_gil([&] {
    frame = source.read(index);
    photons = result_of(workflow::photons_of(running, bragg::Integrator(running, settings), frame));
  });
  const auto detector = std::make_shared<const model::Detector>(workflow::in_photons(*frame.detector));
  nb::list crystals;
  for (const model::Crystal& crystal : frame.crystals) crystals.append(to_python(crystal));
  return nb::make_tuple(to_numpy(photons, {frame.detector->image_height(), frame.detector->image_width()}),
                        to_python(frame.beam), Detectors().to_python(detector), nb::tuple(crystals));
}

void write_frames(const Frames& frames, nb::handle path) {
  const auto name = as<std::filesystem::path>({path, "path"});
  const workflow::FrameSeries& series = frames.only_series();
  Engine& running = engine();
  without_gil([&] { workflow::write_frames(running, series, name, frames.files); });
}

Shape shape_of(const bragg::Frame& frame) { return {frame.detector->image_height(), frame.detector->image_width()}; }

}  // namespace

const workflow::FrameSeries& Frames::only_series() const {
  if (series.size() == 1) return series[0];
  throw InputError(fmt::format("frames: they are {} sweeps, but this takes one; see Frames.sweeps", series.size()));
}

void Frames::renumber(model::Dataset& dataset) const {
  if (series[0].known.is_sweep() || !series[0].name) return;
  for (auto& entry : dataset.table.crystals) entry.frame = series[0].name(entry.frame - 1).number;
}

void Frames::name_images(model::Dataset& dataset) const {
  if (series[0].known.is_sweep() || !series[0].name) return;
  std::map<std::int64_t, model::ImageName> images;
  for (std::size_t i = 0; i < series[0].source.count; ++i) {
    const auto [number, image] = series[0].name(i);
    images[number] = {std::filesystem::absolute(image.file), image.index};
  }
  for (const auto& entry : dataset.table.crystals)
    dataset.experiments[entry.experiment].images = {images.at(entry.frame)};
}

bragg::Frame FrameConverter::operator()(const Argument& given) {
  bragg::Frame frame;
  read(given.attribute("beam"), frame.beam);
  frame.detector = detectors_.from_python(given.attribute("detector"));
  const Shape shape = shape_of(frame);
  given.require(std::cmp_less_equal(shape[0] * shape[1], bragg::max_pixels), "its detector has over 2^28 pixels");
  for (const Argument& crystal : given.attribute("crystals").items()) read(crystal, frame.crystals.emplace_back());
  add_pixels(given.attribute("pixels"), frame);
  add_mask(given.attribute("mask"), frame);
  return frame;
}

void FrameConverter::add_pixels(const Argument& given, bragg::Frame& frame) {
  const Borrowed pixels =
      Borrowed::to_read(nb::module_::import_("ewald._arrays").attr("counts")(given.value, given.name.c_str()),
                        given.name)
          .with_shape(shape_of(frame));
  if (pixels.is_on_gpu() || !pixels.is_contiguous()) {
    const Strided<const std::int32_t> source = pixels.strided<const std::int32_t>();
    Engine& running = engine();
    return without_gil([&] {
      Item item(running);
      frame.pixels = gather<std::int32_t>(item, source, "frame");
      result_of(item.finish());
    });
  }
  const Array<std::uint8_t> bytes = pixels.bytes();
  const bool is_signed =
      pixels.has_type<std::int8_t>() || pixels.has_type<std::int16_t>() || pixels.has_type<std::int32_t>();
  frame.image = {bytes,
                 {bragg::Encoding::raw, static_cast<std::uint8_t>(bytes.size() / pixels.size()), is_signed, 0,
                  static_cast<std::uint32_t>(bytes.size())},
                 frame.detector->image_width(),
                 frame.detector->image_height()};
}

void FrameConverter::add_mask(const Argument& given, bragg::Frame& frame) {
  if (given.value.is_none()) return;
  const Borrowed mask = Borrowed::on_host<std::uint8_t>(
      nb::module_::import_("ewald._arrays").attr("flags")(given.value, given.name.c_str()), given.name,
      shape_of(frame));
  const std::span<const std::uint8_t> flags = mask.span<const std::uint8_t>();
  if (!mask_ || !std::ranges::equal(flags, *mask_))
    mask_ = std::make_shared<const std::vector<std::uint8_t>>(flags.begin(), flags.end());
  frame.bad_pixels = mask_;
}

void bind_frames(nb::module_& module) {
  nb::class_<Frames>(module, "Frames")
      .def("series", series_of)
      .def("numbers", numbers_of)
      .def("decode", decode)
      .def("part", [](const Frames& own, std::size_t series) {
        return Frames{{own.series.at(series)}, own.files, own.has_given_geometry};
      });
  EWALD_DEFINE(module, open_frames, hold_frames, write_frames);
}

}  // namespace ewald::python
