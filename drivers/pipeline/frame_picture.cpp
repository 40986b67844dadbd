#include "drivers/pipeline/frame_picture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/io/png.hpp"

namespace ewald::pipeline {
namespace {

constexpr int longest_side = 1100;
constexpr int greys = 64;
constexpr std::uint8_t gap = greys, ring = greys + 1;
constexpr double ring_radius = 5.5;

/// The mean of each bin's trusted pixels, or NaN.
std::vector<float> binned(const model::Panel& panel, std::span<const std::int32_t> pixels, std::size_t bin,
                          const io::Picture& picture) {
  std::vector<float> sums(picture.width * picture.height), counts(sums.size());
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    if (pixels[i] < panel.trusted_min) continue;
    const std::size_t place = i / panel.width / bin * picture.width + i % panel.width / bin;
    sums[place] += static_cast<float>(pixels[i]);
    ++counts[place];
  }
  std::ranges::transform(sums, counts, sums.begin(), std::divides());
  return sums;
}

io::Picture draw_frame(const model::Panel& panel, std::span<const std::int32_t> pixels,
                       std::span<const bragg::Reflection> predictions) {
  const std::size_t bin = (std::max(panel.width, panel.height) + longest_side - 1) / longest_side;
  io::Picture picture{(panel.width + bin - 1) / bin, (panel.height + bin - 1) / bin};
  for (int grey = 0; grey < greys; ++grey)
    picture.palette[grey].fill(static_cast<std::uint8_t>(255 - 255 * grey / (greys - 1)));
  picture.palette[gap] = {196, 214, 236};
  picture.palette[ring] = {226, 74, 60};

  const std::vector<float> photons = binned(panel, pixels, bin, picture);
  double sum = 0, count = 0;
  for (const float value : photons) {
    if (!std::isnan(value)) {
      sum += value;
      ++count;
    }
  }
  const double black = 8 * std::max(sum / count, 0.0) + 6.0 / static_cast<double>(bin);
  for (const float value : photons) {
    picture.pixels.push_back(
        std::isnan(value) ? gap : static_cast<std::uint8_t>(std::clamp(value / black, 0.0, 1.0) * (greys - 1)));
  }
  for (const bragg::Reflection& prediction : predictions) {
    for (int step = 0; step < 48; ++step) {
      const double x = prediction.x / static_cast<double>(bin) + ring_radius * std::cos(step * pi / 24);
      const double y = prediction.y / static_cast<double>(bin) + ring_radius * std::sin(step * pi / 24);
      if (x < 0 || y < 0 || x >= static_cast<double>(picture.width) || y >= static_cast<double>(picture.height))
        continue;
      picture.pixels[static_cast<std::size_t>(y) * picture.width + static_cast<std::size_t>(x)] = ring;
    }
  }
  return picture;
}

}  // namespace

FramePicture picture_of(Engine& engine, const workflow::SimulatedExperiment& outcome) {
  const Harvest& harvest = outcome.harvest;
  const auto& entries = harvest.observations.entries();
  const std::size_t number = entries.empty() ? 0 : entries[0].frame - 1;
  const Array<std::int32_t> pixels = outcome.beamline.frame(number).get();
  bragg::Frame frame = header_of(outcome.beamline, number);
  frame.pixels = engine.constant(pixels, "frame_for_host");
  bragg::Settings settings = harvest.known.integration();
  if (harvest.is_sweep) settings.known_cell.reset();
  const bragg::FrameResult result = bragg::Integrator(engine, settings).process({frame}).get()[0];
  const std::vector<bragg::Reflection> predictions =
      harvest.is_sweep ? predictions_on(outcome.sweep, static_cast<int>(number) + 1)
                       : std::vector(result.reflections.begin(), result.reflections.end());
  return {io::encode_png(draw_frame(frame.detector->panels[0], pixels.span(), predictions)),
          fmt::format("Frame {}: {} spots were found, and {} reflections predicted (red).", number + 1,
                      result.spots.size(), predictions.size())};
}

}  // namespace ewald::pipeline
