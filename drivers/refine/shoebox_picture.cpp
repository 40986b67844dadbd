#include "drivers/refine/shoebox_picture.hpp"

#include <algorithm>
#include <cmath>

namespace ewald::refine {
namespace {

constexpr std::size_t tile = 132, gap = 8;
constexpr int levels = 127;  // Of grey, and again of the residuals.
constexpr std::uint8_t untrusted = 254, frame = 255;
constexpr double largest_residual = 5;

std::uint8_t level_of(double share) {
  return static_cast<std::uint8_t>(std::lround(std::clamp(share, 0.0, 1.0) * (levels - 1)));
}

void set_palette(io::Picture& picture) {
  const auto byte = [](double share) { return static_cast<std::uint8_t>(255 * share); };
  for (int i = 0; i < levels; ++i) {
    const double share = i / (levels - 1.0), away = std::abs(2 * share - 1);
    const std::uint8_t grey = byte(1 - share), strong = byte(1 - 0.3 * away), weak = byte(1 - 0.9 * away);
    picture.palette.at(i) = {grey, grey, grey};
    picture.palette.at(levels + i) = {share > 0.5 ? strong : weak, byte(1 - 0.8 * away), share > 0.5 ? weak : strong};
  }
  picture.palette[untrusted] = {240, 220, 130};
  picture.palette[frame] = {130, 140, 150};
}

/// Calls `colour` with the place of the box's pixel under each of the tile's.
void fill_tile(io::Picture& picture, std::size_t column, std::size_t row, const ExampleBox& box, const auto& colour) {
  const std::size_t edge = std::max(box.width, box.height);
  for (std::size_t y = 0; y < tile; ++y) {
    for (std::size_t x = 0; x < tile; ++x) {
      const auto fast = static_cast<int>(x * edge / tile), slow = static_cast<int>(y * edge / tile);
      if (fast >= box.width || slow >= box.height) continue;
      picture.pixels[(gap + row * (tile + gap) + y) * picture.width + gap + column * (tile + gap) + x] =
          colour(slow * box.width + fast);
    }
  }
}

}  // namespace

io::Picture draw_shoeboxes(const ExampleShot& example) {
  io::Picture picture{gap + example.boxes.size() * (tile + gap), gap + 3 * (tile + gap)};
  picture.pixels.assign(picture.width * picture.height, frame);
  set_palette(picture);
  for (std::size_t column = 0; column < example.boxes.size(); ++column) {
    const ExampleBox& own = example.boxes[column];
    double top = 1;
    for (std::size_t i = 0; i < own.observed.size(); ++i)
      top = std::fmax(top, std::fmax(own.observed[i], own.modelled[i]));
    const auto grey = [top](double photons) { return level_of(std::sqrt(std::max(photons, 0.0) / top)); };
    fill_tile(picture, column, 0, own,
              [&](int i) { return std::isnan(own.observed[i]) ? untrusted : grey(own.observed[i]); });
    fill_tile(picture, column, 1, own, [&](int i) { return grey(own.modelled[i]); });
    fill_tile(picture, column, 2, own, [&](int i) -> std::uint8_t {
      const double residual =
          (own.observed[i] - own.modelled[i]) / std::sqrt(own.modelled[i] + own.read_noise * own.read_noise);
      return std::isnan(residual) ? untrusted : levels + level_of((residual / largest_residual + 1) / 2);
    });
  }
  return picture;
}

}  // namespace ewald::refine
