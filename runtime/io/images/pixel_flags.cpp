#include "runtime/io/images/pixel_flags.hpp"

namespace ewald::io {
namespace {

/// In pixels.
struct ModuleLayout {
  int width, height, gap_width, gap_height;

  bool fits(int image_width, int image_height) const {
    return (image_width + gap_width) % (width + gap_width) == 0 &&
           (image_height + gap_height) % (height + gap_height) == 0;
  }
  bool is_gap(std::size_t x, std::size_t y) const {
    return static_cast<int>(x) % (width + gap_width) >= width || static_cast<int>(y) % (height + gap_height) >= height;
  }
};

/// PILATUS, PILATUS4, EIGER and EIGER2.
constexpr ModuleLayout module_layouts[] = {
    {487, 195, 7, 17}, {513, 255, 7, 20}, {1030, 514, 10, 37}, {1028, 512, 12, 38}};

}  // namespace

bool has_negative_noise(std::span<const std::int32_t> pixels, int width) {
  constexpr int lowest_flag = -3;
  constexpr std::size_t pixels_per_lone_flag = 500, pixels_per_stray_value = 10'000;  // At least, without read noise.
  std::size_t lone = 0, far_below = 0;
  for (std::size_t i = width; i + 1 < pixels.size(); ++i) {
    if (pixels[i] >= 0 || pixels[i] <= INT16_MIN || pixels[i - 1] < 0 || pixels[i + 1] < 0 || pixels[i - width] < 0)
      continue;
    ++lone;
    far_below += pixels[i] < lowest_flag ? 1 : 0;
  }
  return pixels_per_lone_flag * lone > pixels.size() || pixels_per_stray_value * far_below > pixels.size();
}

std::vector<std::uint8_t> gaps_of(std::span<const std::int32_t> pixels, int width) {
  std::vector<bool> row_is_live(pixels.size() / width), column_is_live(width);
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    if (pixels[i] != -1 && pixels[i] != -2) row_is_live[i / width] = column_is_live[i % width] = true;
  }
  std::vector<std::uint8_t> gaps(pixels.size());
  for (std::size_t i = 0; i < pixels.size(); ++i) gaps[i] = row_is_live[i / width] && column_is_live[i % width] ? 0 : 1;
  return gaps;
}

std::vector<std::uint8_t> unflagged_gaps(std::span<const std::int32_t> first_rows, int width, int height) {
  const auto* const layout =
      std::ranges::find_if(module_layouts, [&](const ModuleLayout& own) { return own.fits(width, height); });
  if (layout == std::end(module_layouts)) return {};
  std::int32_t highest = -1;
  for (std::size_t y = 0; y < first_rows.size() / width; ++y) {
    for (int x = 0; x < width; ++x) {
      if (layout->is_gap(x, y)) highest = std::max(highest, first_rows[y * width + x]);
    }
  }
  if (highest != 0) return {};
  std::vector<std::uint8_t> gaps;
  gaps.reserve(static_cast<std::size_t>(width) * height);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) gaps.push_back(layout->is_gap(x, y) ? 1 : 0);
  }
  return gaps;
}

}  // namespace ewald::io
