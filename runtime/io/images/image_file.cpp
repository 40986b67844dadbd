#include "runtime/io/images/image_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "runtime/io/compressed_file.hpp"
#include "runtime/io/images/cbf/cbf.hpp"
#include "runtime/io/images/smv.hpp"

namespace ewald::io {
namespace {

namespace fs = std::filesystem;
using bragg::DamagedFrame;

constexpr std::size_t max_file_bytes = std::size_t{1} << 30, max_header_bytes = std::size_t{1} << 20;

std::string_view as_text(const Array<std::uint8_t>& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Empty for a file so large that its header should be checked first.
std::optional<Array<std::uint8_t>> read_whole(Engine& engine, const fs::path& file) {
  constexpr std::size_t max_usual_bytes = std::size_t{64} << 20;
  struct Descriptor {
    ~Descriptor() { close(number); }
    int number;
  };
  const Descriptor descriptor{open(file.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat status {};
  if (descriptor.number < 0 || fstat(descriptor.number, &status) != 0) throw DamagedFrame(std::strerror(errno));
  if (static_cast<std::size_t>(status.st_size) > max_usual_bytes) return std::nullopt;
  const Array<std::uint8_t> bytes = engine.array<std::uint8_t>(status.st_size);
  std::size_t filled = 0;
  while (filled < bytes.size()) {
    const ssize_t count = read(descriptor.number, bytes.data() + filled, bytes.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw DamagedFrame(std::strerror(errno));
    filled += std::max<ssize_t>(count, 0);
  }
  return bytes.slice(0, filled);
}

std::unique_ptr<const ImageHeader> parse_header(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, max_header_bytes);
  if (is_smv(start)) return parse_smv_header(start);
  if (start.substr(0, 256).find("###CBF") == std::string_view::npos) throw DamagedFrame("not a CBF, SMV or HDF5 file");
  return parse_cbf_header(start);
}

/// The reader of compressed files names the file, which our callers do too.
auto without_name(const fs::path& file, const auto& read) {
  try {
    return read();
  } catch (const InputError& error) {
    const std::string message = error.what(), name = file.string() + ": ";
    if (!message.starts_with(name)) throw;
    throw DamagedFrame(message.substr(name.size()));
  }
}

std::string read_checking_header(const fs::path& file) {
  return without_name(file, [&] { return read_decompressed(file, max_file_bytes, parse_header); });
}

Array<std::uint8_t> copy_to_array(Engine& engine, std::span<const std::byte> bytes) {
  Array<std::uint8_t> array = engine.array<std::uint8_t>(bytes.size());
  std::memcpy(array.data(), bytes.data(), bytes.size());
  return array;
}

}  // namespace

std::unique_ptr<const ImageHeader> read_image_header(const fs::path& file) {
  constexpr std::size_t usual_header_bytes = 1 << 14;
  std::string start(usual_header_bytes, '\0');
  start.resize(std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start)).gcount());
  if (is_compressed(start) || (!is_smv(start) && start.find(cbf_binary_marker) == std::string::npos)) {
    start.clear();
    without_name(file, [&] {
      for (PieceReader reader(file, max_file_bytes); start.size() < max_header_bytes && reader.append_to(start);) {
      }
    });
  }
  return parse_header(start);
}

PlainImage read_plain_image(const fs::path& file) {
  const std::string bytes = read_checking_header(file);
  return parse_header(bytes)->unpack(bytes);
}

ImageFile::ImageFile(Engine& engine, const fs::path& file) {
  const std::optional<Array<std::uint8_t>> stored = read_whole(engine, file);
  const bool is_plain = stored && !is_compressed(as_text(*stored));
  const std::string unpacked = is_plain ? "" : read_checking_header(file);
  const std::string_view bytes = is_plain ? as_text(*stored) : unpacked;
  header_ = parse_header(bytes);
  if (const std::optional<bragg::StoredImage> packed = header_->packed(bytes)) {
    image_ = *packed;
    image_.bytes = is_plain ? *stored : copy_to_array(engine, std::as_bytes(std::span(unpacked)));
    if (!is_plain) image_.check();
    return;
  }
  const PlainImage plain = header_->unpack(bytes);
  image_ = {copy_to_array(engine, std::as_bytes(std::span(plain.pixels))), {}, plain.width, plain.height};
  image_.packing.size = image_.bytes.size();
}

std::vector<std::int32_t> unpack_rows(const bragg::StoredImage& image, int rows) {
  const std::size_t count = bragg::ImageShape{image.width, rows}.pixels();
  const std::string_view bytes = as_text(image.bytes).substr(image.packing.start, image.packing.size);
  if (image.packing.encoding == bragg::Encoding::byte_offset) return unpack_byte_offset(bytes, count);
  std::vector<std::int32_t> pixels(count);
  std::memcpy(pixels.data(), bytes.data(), count * sizeof(std::int32_t));
  return pixels;
}

}  // namespace ewald::io
