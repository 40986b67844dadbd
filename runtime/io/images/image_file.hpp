// Files of one frame: CBF and SMV, plain or compressed with gzip or bzip2. Errors do not name the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/bragg/frame.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/io/images/header_models.hpp"

namespace ewald::io {

struct PlainImage {
  int width = 0, height = 0;
  std::vector<std::int32_t> pixels;
};

class ImageHeader {
 public:
  virtual ~ImageHeader() = default;

  /// The overrides only stand in for what the header lacks.
  virtual HeaderGeometry geometry(const GeometryOverrides& overrides) const = 0;
  /// Whether its writers differ in the order and the origin of the beam centre's two numbers.
  virtual bool has_open_centre_order() const { return false; }
  /// A start that is not given is NaN.
  virtual HeaderScan scan() const = 0;

  /// The image without its bytes, if the decoding codelet takes those of this file as they are.
  virtual std::optional<bragg::StoredImage> packed(std::string_view /*file*/) const { return std::nullopt; }
  virtual PlainImage unpack(std::string_view file) const = 0;
};

/// Reads little more than the header.
std::unique_ptr<const ImageHeader> read_image_header(const std::filesystem::path& file);

PlainImage read_plain_image(const std::filesystem::path& file);

/// A frame, with its pixels still packed if they can be.
class ImageFile {
 public:
  ImageFile(Engine& engine, const std::filesystem::path& file);

  const ImageHeader& header() const { return *header_; }
  /// The digest of a plain file is not checked yet.
  const bragg::StoredImage& image() const { return image_; }

 private:
  std::unique_ptr<const ImageHeader> header_;
  bragg::StoredImage image_;
};

/// The first rows of an image from an ImageFile, or nothing if it is damaged.
std::vector<std::int32_t> unpack_rows(const bragg::StoredImage& image, int rows);

}  // namespace ewald::io
