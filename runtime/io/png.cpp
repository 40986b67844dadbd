#include "runtime/io/png.hpp"

#include <png.h>

#include <boost/scope_exit.hpp>
#include <cstdio>
#include <memory>
#include <stdexcept>

namespace ewald::io {
namespace {

constexpr std::string_view comment_start = "Ewald picture, version 1\n";
constexpr int fast_compression = 3;

[[noreturn]] void fail(png_structp /*png*/, const char* cause) { throw std::runtime_error(cause); }

void append(png_structp png, png_bytep bytes, std::size_t size) {
  static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(bytes), size);
}

}  // namespace

std::string encode_png(const Picture& picture, std::string_view note) {
  if (picture.pixels.size() != picture.width * picture.height) {
    throw std::invalid_argument("encode_png: the pixels do not fill the picture");
  }
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, nullptr);
  png_infop info = png_create_info_struct(png);
  BOOST_SCOPE_EXIT_ALL(&) { png_destroy_write_struct(&png, &info); };
  std::string bytes, key = "Comment", comment = std::string(comment_start).append(note);
  const png_text text{.compression = PNG_TEXT_COMPRESSION_NONE, .key = key.data(), .text = comment.data()};
  png_set_write_fn(png, &bytes, append, [](png_structp) {});
  png_set_IHDR(png, info, picture.width, picture.height, 8, PNG_COLOR_TYPE_PALETTE, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  png_set_PLTE(png, info, reinterpret_cast<png_const_colorp>(picture.palette.data()), picture.palette.size());
  png_set_text(png, info, &text, 1);
  png_set_compression_level(png, fast_compression);
  png_write_info(png, info);
  for (std::size_t y = 0; y < picture.height; ++y) png_write_row(png, &picture.pixels[y * picture.width]);
  png_write_end(png, nullptr);
  return bytes;
}

void write_png(const OutputFile& file, const Picture& picture, std::string_view note) {
  file.write([&](std::ostream& out) { out << encode_png(picture, note); });
}

std::string read_png_note(const std::filesystem::path& file) try {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(file.c_str(), "rb"), std::fclose);
  if (!stream) return "";
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, fail);
  png_infop info = png_create_info_struct(png);
  BOOST_SCOPE_EXIT_ALL(&) { png_destroy_read_struct(&png, &info, nullptr); };
  png_init_io(png, stream.get());
  png_read_info(png, info);
  png_textp text = nullptr;
  const std::string comment = png_get_text(png, info, &text, nullptr) > 0 ? text->text : "";
  constexpr std::string_view last_bytes = "IEND\xAE\x42\x60\x82";
  std::string end(last_bytes.size(), '\0');
  std::fseek(stream.get(), -std::ssize(end), SEEK_END);
  const bool is_whole = std::fread(end.data(), end.size(), 1, stream.get()) == 1 && end == last_bytes;
  return is_whole && comment.starts_with(comment_start) ? comment.substr(comment_start.size()) : "";
} catch (const std::runtime_error&) {
  return "";
}

}  // namespace ewald::io
