#include "runtime/workflow/example_frame.hpp"

#include "runtime/engine/transfer.hpp"

namespace ewald::workflow {

ExampleFrame example_frame(Engine& engine, const FrameSeries& series, std::size_t index, bragg::Settings settings,
                           const std::vector<bragg::Reflection>& predictions) try {
  bragg::Frame frame = series.source.read(index);
  frame.crystals.clear();
  if (frame.pixels.empty()) frame.image.check();
  const model::Detector& detector = *frame.detector;
  const bragg::ImageShape shape = bragg::shape_of(detector);
  ExampleFrame example{series.describe(index), shape.width, shape.height, std::vector<std::int32_t>(shape.stride())};

  settings.forget_indexing();
  const bragg::Integrator integrator(engine, settings);
  Item item(engine);
  scatter(item, integrator.add_photons(item, frame).pixels,
          Strided<std::int32_t>{example.photons.data(), shape.stride()});
  Future<void> copied = item.finish();
  const bragg::FrameResult result = integrator.process({frame}).get()[0];
  copied.get();
  if (!result.damage.empty()) return {};
  example.photons.resize(shape.pixels());
  example.radius = result.radii.disc;
  const auto in_image = [&](const auto& own) {
    const model::Panel& panel = detector.panels[own.panel];
    return bragg::Point{panel.image_x + own.x, panel.image_y + own.y};
  };
  std::ranges::transform(result.spots, std::back_inserter(example.spots), in_image);
  std::ranges::transform(predictions, std::back_inserter(example.predictions), in_image);
  return example;
} catch (const bragg::DamagedFrame&) {
  return {};
}

}  // namespace ewald::workflow
