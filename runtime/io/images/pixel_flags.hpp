// Pixel values that are no counts. A counting detector flags gaps and bad pixels with negative numbers, or leaves its
// gaps at 0. For an integrating one, negative numbers are measurements.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "codelets/bragg/records.hpp"

namespace ewald::io {

/// A floating-point pixel, rounded. NaN is masked.
inline std::int32_t whole_pixel(double value) {
  if (std::isnan(value)) return bragg::masked_pixel;
  return static_cast<std::int32_t>(std::rint(std::clamp<double>(value, bragg::masked_pixel, bragg::saturated_pixel)));
}

/// Whether negative pixels are strewn among the others, as read noise leaves them. Flags come in runs, or are rare.
bool has_negative_noise(std::span<const std::int32_t> pixels, int width);

/// A byte for each pixel, which is 1 in the rows and columns that are wholly -1 or -2.
std::vector<std::uint8_t> gaps_of(std::span<const std::int32_t> pixels, int width);

/// The same for the gaps between the modules of a DECTRIS detector of this size, if the first rows of a frame have 0
/// there. Otherwise empty.
std::vector<std::uint8_t> unflagged_gaps(std::span<const std::int32_t> first_rows, int width, int height);

/// How many of a frame's first rows show both noise and gaps. A detector that is one module wide has gaps only between
/// rows of modules, so there they must reach past the first.
inline int rows_to_inspect(int width) {
  constexpr int widest_module = 1030, rows_for_noise = 100, rows_past_a_module = 560;
  return width > widest_module ? rows_for_noise : rows_past_a_module;
}

}  // namespace ewald::io
