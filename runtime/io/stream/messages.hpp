// The messages of DECTRIS's Stream V2.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/bragg/frame.hpp"

namespace ewald::io::stream {

/// What a `start` says, in mm, Å, degrees and seconds. A number that it does not give is 0.
struct SeriesHeader {
  std::uint64_t planned_frames = 0;
  int width = 0, height = 0;
  std::vector<std::string> channels{};
  double wavelength = 0, distance = 0, pixel_x = 0, pixel_y = 0;
  std::optional<std::array<double, 2>> beam_centre{};  // In pixels.
  double thickness = 0, saturation = 0, count_time = 0, frame_time = 0;
  std::string material{}, description{}, date{};
  double start_angle = 0, step = 0;
  int turning_axes = 0;
  std::vector<std::uint32_t> mask{};  // Of the first channel. Empty, or a word for each pixel.
  std::string mask_error{};           // Why the one that was sent is not there.

  bool operator==(const SeriesHeader&) const = default;
};

/// How one channel's pixels are stored. They are a chunk as HDF5's filters have it.
struct PixelFormat {
  int width = 0, height = 0;
  bragg::Encoding encoding = bragg::Encoding::raw;
  std::uint8_t element_bytes = 0;
  bool is_signed = false;

  std::size_t plain_bytes() const { return bragg::ImageShape{width, height}.pixels() * element_bytes; }
  /// No compression needs more.
  std::size_t max_chunk_bytes() const { return 2 * plain_bytes() + 1024; }
  bool operator==(const PixelFormat&) const = default;
};

struct Channel {
  std::string name;
  PixelFormat format;
  std::span<const std::uint8_t> chunk;  // Within the message's bytes.
};

struct Message {
  enum class Type { start, image, end, other };

  Type type = Type::other;
  std::uint64_t series_id = 0;
  std::string unique_id{};
  std::shared_ptr<const SeriesHeader> header{};  // Of a start.
  std::uint64_t image_id = 0;                    // Of an image, which has at least one channel.
  std::vector<Channel> channels{};
};

/// Copies no frame. Its texts are printable ASCII, and short. Throws InputError.
Message read_message(std::span<const std::uint8_t> bytes);

/// The bytes of a message of one channel. Those of an image lack the chunk, which is all that follows them.
std::vector<std::uint8_t> format_message(const Message& message);

}  // namespace ewald::io::stream
