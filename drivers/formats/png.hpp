#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "drivers/formats/output_file.hpp"

namespace ewald::formats {

/// Rows from the top, each pixel an index into the palette.
struct Picture {
  std::size_t width = 0;
  std::size_t height = 0;
  std::vector<std::uint8_t> pixels;
  std::array<std::array<std::uint8_t, 3>, 256> palette{};
};

void write_png(const OutputFile& file, const Picture& picture);

}  // namespace ewald::formats
