#include "drivers/formats/png.hpp"

#include <png.h>

#include <stdexcept>

namespace ewald::formats {

void write_png(const OutputFile& file, const Picture& picture) {
  if (picture.pixels.size() != picture.width * picture.height) {
    throw std::invalid_argument("write_png: the pixels do not fill the picture");
  }
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = static_cast<png_uint_32>(picture.width);
  image.height = static_cast<png_uint_32>(picture.height);
  image.format = PNG_FORMAT_RGB_COLORMAP;
  image.flags = PNG_IMAGE_FLAG_FAST;
  image.colormap_entries = picture.palette.size();

  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::vector<char> bytes(size);
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, picture.pixels.data(), 0, picture.palette.data()) ==
      0) {
    throw std::runtime_error(file.target().string() + ": encoding failed: " + image.message);
  }
  file.write([&](std::ostream& out) { out.write(bytes.data(), static_cast<std::streamsize>(size)); });
}

}  // namespace ewald::formats
