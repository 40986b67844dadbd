#include "drivers/report/frame_view.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "drivers/report/text.hpp"
#include "runtime/io/base64.hpp"
#include "runtime/io/png.hpp"

namespace ewald::report {
namespace {

#include "frame_view.js.inc"

constexpr int max_side = 2600, greys = 16;
constexpr std::uint8_t masked = greys, saturated = greys + 1;

/// The photons that are drawn black: well above the background, and enough that single photons stay pale.
double black_level(std::span<const std::int32_t> photons) {
  constexpr std::size_t sample_stride = 101;
  constexpr double least = 8, over_background = 4;
  std::vector<std::int32_t> sample{0};
  for (std::size_t i = 0; i < photons.size(); i += sample_stride) sample.push_back(std::max(photons[i], 0));
  const auto high = sample.begin() + std::ssize(sample) * 9 / 10;
  std::ranges::nth_element(sample, high);
  return least + over_background * *high;
}

io::Picture picture_of(const workflow::ExampleFrame& frame, std::size_t bin) {
  const std::size_t width = frame.width, height = frame.height;
  io::Picture picture{(width + bin - 1) / bin, (height + bin - 1) / bin};
  for (int grey = 0; grey < greys; ++grey)
    picture.palette[grey].fill(static_cast<std::uint8_t>(255 - 255 * grey / (greys - 1)));
  picture.palette[masked] = {196, 214, 236};
  picture.palette[saturated] = {255, 214, 0};
  const auto scale = static_cast<float>(greys / black_level(frame.photons));
  picture.pixels.resize(picture.width * picture.height);
  std::vector<std::int32_t> brightest(picture.width);
  for (std::size_t row = 0; row < picture.height; ++row) {
    std::ranges::fill(brightest, bragg::masked_pixel);
    for (std::size_t y = row * bin; y < std::min((row + 1) * bin, height); ++y) {
      for (std::size_t offset = 0; offset < bin; ++offset) {
        for (std::size_t column = 0, x = offset; x < width; ++column, x += bin)
          brightest[column] = std::max(brightest[column], frame.photons[y * width + x]);
      }
    }
    std::ranges::transform(brightest, &picture.pixels[row * picture.width], [scale](std::int32_t photons) {
      if (photons == bragg::masked_pixel) return masked;
      if (photons == bragg::saturated_pixel) return saturated;
      return static_cast<std::uint8_t>(std::clamp(scale * static_cast<float>(photons), 0.0F, greys - 1.0F));
    });
  }
  return picture;
}

}  // namespace

Html frame_view(const workflow::ExampleFrame& frame) {
  const std::size_t bin = (std::max(frame.width, frame.height) + max_side - 1) / max_side;
  const io::Picture picture = picture_of(frame, bin);
  const double radius = frame.radius;
  std::string squares, circles;
  for (const auto& [x, y] : frame.spots)
    squares += fmt::format("M{0:.1f} {1:.1f}h{2:g}v{2:g}h-{2:g}z", x - radius - 2, y - radius - 2, 2 * radius + 4);
  for (const auto& [x, y] : frame.predictions)
    circles += fmt::format("M{0:.1f} {1:.1f}a{2:g} {2:g} 0 1 0 0-.01", x - radius, y, radius);
  return {fmt::format(R"(<div class="frame">
<div class="controls"><button name="in">Zoom in</button><button name="out">Zoom out</button><button name="all">Show all</button>
<label class="spots"><input type="checkbox" name="spots" checked> {spots} spots</label>
<label class="predictions"><input type="checkbox" name="predictions" checked> {predictions} predictions</label>
<span>Masks are blue, overloads yellow.</span> <output></output></div>
<svg viewBox="0 0 {width} {height}" role="img" aria-label="{name}">
<image width="{picture_width}" height="{picture_height}" href="data:image/png;base64,{png}"/>
<path class="spots" d="{squares}"/><path class="predictions" d="{circles}"/></svg>
<script>
{script}</script>
</div>)",
                      fmt::arg("spots", frame.spots.size()), fmt::arg("predictions", frame.predictions.size()),
                      fmt::arg("width", frame.width), fmt::arg("height", frame.height),
                      fmt::arg("name", html_text(frame.name)), fmt::arg("picture_width", picture.width * bin),
                      fmt::arg("picture_height", picture.height * bin),
                      fmt::arg("png", base64(io::encode_png(picture))), fmt::arg("squares", squares),
                      fmt::arg("circles", circles), fmt::arg("script", frame_view_js))};
}

}  // namespace ewald::report
