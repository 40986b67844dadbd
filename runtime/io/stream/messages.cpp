#include "runtime/io/stream/messages.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/io/digests.hpp"
#include "runtime/io/images/nxmx/lz4_filters.hpp"
#include "runtime/io/still_step.hpp"
#include "runtime/io/stream/cbor_items.hpp"

namespace ewald::io::stream {
namespace {

using bragg::Encoding;
using cbor::Item;
using Kind = Item::Kind;

constexpr std::uint64_t date_tag = 0, matrix_tag = 40, self_described_tag = 55799, compressed_tag = 56500;
constexpr double mm_in_metre = 1000;

/// RFC 8746's little-endian integers. DECTRIS sends the unsigned ones, and integrating detectors the others.
struct ElementType {
  std::uint64_t tag;
  std::uint8_t bytes;
  bool is_signed;
};
constexpr ElementType element_types[] = {{64, 1, false}, {69, 2, false}, {70, 4, false},
                                         {72, 1, true},  {77, 2, true},  {78, 4, true}};

/// Safe for a terminal. Texts that differ stay different.
std::string printable(std::string_view text) {
  constexpr std::size_t max_length = 80;
  std::string own(text.substr(0, max_length));
  std::ranges::replace_if(
      own, [](char c) { return c < ' ' || c > '~'; }, '?');
  return own == text ? own : fmt::format("{}#{:08x}", own, static_cast<std::uint32_t>(hash_of(text)));
}

const Item& required(const Item& map, std::string_view key) {
  const Item* const value = map.find(key);
  if (value == nullptr) throw InputError(fmt::format("it has no {}", key));
  return *value;
}

double finite(const Item& item, std::string_view what) {
  constexpr double max_magnitude = 1e30;
  const double value = item.number(what);
  if (!(std::abs(value) < max_magnitude)) throw InputError(fmt::format("{} must be finite", what));
  return value;
}

double number_or_zero(const Item& map, std::string_view key) {
  const Item* const value = map.find(key);
  return value == nullptr ? 0 : finite(*value, key);
}

std::string text_or_empty(const Item& map, std::string_view key) {
  const Item* const value = map.find(key);
  return value == nullptr ? "" : printable((value->has_tag(date_tag) ? value->tagged() : *value).text(key));
}

std::vector<const Item*> tuple(const Item& item, std::size_t size, std::string_view what) {
  std::vector<const Item*> all = item.children(Kind::array, what);
  if (all.size() != size) throw InputError(fmt::format("{} must have {} items", what, size));
  return all;
}

std::pair<int, int> width_and_height(const Item& columns, const Item& rows) {
  constexpr std::uint64_t max_edge = 1 << 16;
  const std::uint64_t width = columns.natural("an image's width"), height = rows.natural("an image's height");
  if (std::max(width, height) > max_edge || width * height == 0 || width * height > bragg::max_pixels)
    throw InputError("an image must have 1 to 2^28 pixels, and at most 65536 each way");
  return {static_cast<int>(width), static_cast<int>(height)};
}

std::uint64_t unpacked_size(cbor::Bytes chunk) {
  constexpr std::size_t head_bytes = 12;
  if (chunk.size() < head_bytes) return 0;
  std::uint64_t size = 0;
  for (const std::uint8_t byte : chunk.first(sizeof size)) size = size << 8 | byte;
  return size;
}

Channel read_pixels(const Item& item) {
  if (!item.has_tag(matrix_tag)) throw InputError("pixels must be an array with the tag 40");
  const std::vector parts = tuple(item.tagged(), 2, "an array of pixels");
  const std::vector shape = tuple(*parts[0], 2, "an image's shape");
  const auto [width, height] = width_and_height(*shape[1], *shape[0]);
  const ElementType* const type =
      std::ranges::find_if(element_types, [&](const ElementType& own) { return parts[1]->has_tag(own.tag); });
  if (type == std::end(element_types)) throw InputError("pixels must be little-endian integers of 8, 16 or 32 bits");
  Channel channel{{}, {width, height, Encoding::raw, type->bytes, type->is_signed}, {}};
  if (const Item& content = parts[1]->tagged(); content.has_tag(compressed_tag)) {
    const std::vector packed = tuple(content.tagged(), 3, "compressed pixels");
    const std::string_view algorithm = packed[0]->text("the compression");
    if (algorithm != "bslz4" && algorithm != "lz4")
      throw InputError(fmt::format("the compression '{}' is neither bslz4 nor lz4", printable(algorithm)));
    channel.format.encoding = algorithm == "lz4" ? Encoding::lz4 : Encoding::bitshuffle_lz4;
    if (algorithm == "bslz4" && packed[1]->natural("the element size") != type->bytes)
      throw InputError("the element size of the compression is not that of the pixels");
    channel.chunk = packed[2]->bytes("compressed pixels");
  } else {
    channel.chunk = content.bytes("pixels");
  }
  const bool is_raw = channel.format.encoding == Encoding::raw;
  if ((is_raw ? channel.chunk.size() : unpacked_size(channel.chunk)) != channel.format.plain_bytes())
    throw InputError(fmt::format("its bytes do not hold {} x {} pixels", width, height));
  return channel;
}

void read_mask(const Item& masks, SeriesHeader& header) {
  const std::vector pairs = masks.children(Kind::map, "pixel_mask");
  const Item* item = pairs.empty() ? nullptr : pairs[1];
  if (!header.channels.empty()) item = masks.find(header.channels[0]);
  if (item == nullptr) return;
  const auto [name, format, chunk] = read_pixels(*item);
  if (format.width != header.width || format.height != header.height || format.element_bytes != sizeof(std::uint32_t))
    throw InputError("it must have 32 bits for each pixel of an image");
  constexpr std::size_t max_lz4_ratio = 256;
  if (format.plain_bytes() / max_lz4_ratio > chunk.size()) throw InputError("it cannot be unpacked");
  std::vector<std::uint32_t> mask(format.plain_bytes() / format.element_bytes);
  const std::span bytes(reinterpret_cast<std::uint8_t*>(mask.data()), format.plain_bytes());
  if (format.encoding == Encoding::raw) {
    std::ranges::copy(chunk, bytes.begin());
  } else if (!unpack_lz4_chunk(chunk, format.encoding == Encoding::lz4 ? 0 : format.element_bytes, bytes)) {
    throw InputError("it cannot be unpacked");
  }
  header.mask = std::move(mask);
}

void read_goniometer(const Item& goniometer, SeriesHeader& header) {
  const std::vector pairs = goniometer.children(Kind::map, "goniometer");
  for (std::size_t i = 1; i < pairs.size(); i += 2) {
    if (pairs[i]->kind != Kind::map) continue;
    const double step = step_or_zero(number_or_zero(*pairs[i], "increment"));
    if (step == 0 || header.turning_axes++ > 0) continue;
    header.start_angle = number_or_zero(*pairs[i], "start");
    header.step = step;
  }
}

SeriesHeader read_header(const Item& start) {
  SeriesHeader header;
  if (const Item* const count = start.find("number_of_images"))
    header.planned_frames = count->natural("number_of_images");
  if (const Item* const width = start.find("image_size_x"))
    std::tie(header.width, header.height) = width_and_height(*width, required(start, "image_size_y"));
  if (const Item* const channels = start.find("channels")) {
    for (const Item* name : channels->children(Kind::array, "channels"))
      header.channels.push_back(printable(name->text("a channel's name")));
  }
  constexpr double angstroms_at_one_ev = 12398.41984, min_energy_ev = 1;
  header.wavelength = number_or_zero(start, "incident_wavelength");
  if (const double energy = number_or_zero(start, "incident_energy"); header.wavelength <= 0 && energy > min_energy_ev)
    header.wavelength = angstroms_at_one_ev / energy;
  header.distance = mm_in_metre * std::abs(number_or_zero(start, "detector_distance"));
  if (const Item* const place = start.find("detector_translation"))
    header.distance = mm_in_metre * std::abs(finite(*tuple(*place, 3, "detector_translation")[2], "the distance"));
  if (start.find("beam_center_x") != nullptr && start.find("beam_center_y") != nullptr)
    header.beam_centre = {number_or_zero(start, "beam_center_x"), number_or_zero(start, "beam_center_y")};
  header.pixel_x = mm_in_metre * number_or_zero(start, "pixel_size_x");
  header.pixel_y = mm_in_metre * number_or_zero(start, "pixel_size_y");
  header.thickness = mm_in_metre * number_or_zero(start, "sensor_thickness");
  header.saturation = number_or_zero(start, "saturation_value");
  header.count_time = number_or_zero(start, "count_time");
  header.frame_time = number_or_zero(start, "frame_time");
  header.material = text_or_empty(start, "sensor_material");
  header.description = text_or_empty(start, "detector_description");
  header.date = text_or_empty(start, "arm_date");
  if (const Item* const goniometer = start.find("goniometer")) read_goniometer(*goniometer, header);
  try {
    if (const Item* const masks = start.find("pixel_mask")) read_mask(*masks, header);
  } catch (const InputError& error) {  // The frames flag their gaps themselves, so they are still of use.
    header.mask_error = error.what();
  }
  return header;
}

void read_image(const Item& image, Message& message) {
  message.image_id = required(image, "image_id").natural("image_id");
  const std::vector pairs = required(image, "data").children(Kind::map, "data");
  if (pairs.empty()) throw InputError("it has no channel");
  for (std::size_t i = 0; i < pairs.size(); i += 2)
    message.channels.emplace_back(read_pixels(*pairs[i + 1])).name = printable(pairs[i]->text("a channel's name"));
}

void write_pixels(cbor::Encoder& out, const PixelFormat& format, std::size_t bytes) {
  const ElementType* const type = std::ranges::find_if(element_types, [&](const ElementType& own) {
    return own.bytes == format.element_bytes && own.is_signed == format.is_signed;
  });
  out.tag(matrix_tag).array(2).array(2).natural(format.height).natural(format.width).tag(type->tag);
  if (format.encoding == Encoding::lz4) out.tag(compressed_tag).array(3).text("lz4").natural(0);
  if (format.encoding == Encoding::bitshuffle_lz4) out.tag(compressed_tag).array(3).text("bslz4").natural(type->bytes);
  out.start_bytes(bytes);
}

/// Returns the number of keys.
std::size_t write_header(cbor::Encoder& out, const SeriesHeader& header) {
  std::size_t keys = 0;
  const auto key = [&](std::string_view name) -> cbor::Encoder& {
    ++keys;
    return out.text(name);
  };
  const auto [x, y] = header.beam_centre.value_or(std::array{0.0, 0.0});
  key("number_of_images").natural(header.planned_frames);
  key("image_size_x").natural(header.width);
  key("image_size_y").natural(header.height);
  key("channels").array(1).text(header.channels.at(0));
  key("incident_wavelength").real(header.wavelength);
  key("beam_center_x").real(x);
  key("beam_center_y").real(y);
  key("detector_translation").array(3);
  for (const double mm : {x * header.pixel_x, y * header.pixel_y, -header.distance}) out.real(mm / mm_in_metre);
  key("pixel_size_x").real(header.pixel_x / mm_in_metre);
  key("pixel_size_y").real(header.pixel_y / mm_in_metre);
  key("sensor_thickness").real(header.thickness / mm_in_metre);
  key("sensor_material").text(header.material);
  key("detector_description").text(header.description);
  key("saturation_value").natural(static_cast<std::uint64_t>(header.saturation));
  key("count_time").real(header.count_time);
  key("frame_time").real(header.frame_time);
  key("goniometer").map(1).text("omega").map(2).text("start").real(header.start_angle);
  out.text("increment").real(header.step);
  if (header.mask.empty()) return keys;
  const PixelFormat format{header.width, header.height, Encoding::raw, sizeof(std::uint32_t)};
  write_pixels(key("pixel_mask").map(1).text(header.channels[0]), format, format.plain_bytes());
  const auto* const mask = reinterpret_cast<const std::uint8_t*>(header.mask.data());
  out.bytes.insert(out.bytes.end(), mask, mask + format.plain_bytes());
  return keys;
}

}  // namespace

Message read_message(std::span<const std::uint8_t> bytes) {
  if (!bytes.empty() && bytes[0] == '{')
    throw InputError("it is JSON, as in Stream V1; set the detector's stream format to cbor");
  const std::vector<Item> items = cbor::parse(bytes);
  const Item& root = items[0].has_tag(self_described_tag) ? items[0].tagged() : items[0];
  if (root.kind != Kind::map) throw InputError("it is not a map");
  const std::string_view type = required(root, "type").text("type");
  Message message;
  if (type != "start" && type != "image" && type != "end") return message;
  if (const Item* const number = root.find("series_id")) message.series_id = number->natural("series_id");
  message.unique_id = text_or_empty(root, "series_unique_id");
  message.type = type == "start" ? Message::Type::start : type == "image" ? Message::Type::image : Message::Type::end;
  if (type == "start") message.header = std::make_shared<const SeriesHeader>(read_header(root));
  if (type == "image") read_image(root, message);
  return message;
}

std::vector<std::uint8_t> format_message(const Message& message) {
  constexpr std::array names{"start", "image", "end", "other"};
  cbor::Encoder body;
  body.text("type").text(names[static_cast<std::size_t>(message.type)]);
  body.text("series_id").natural(message.series_id).text("series_unique_id").text(message.unique_id);
  std::size_t keys = 3;
  if (message.type == Message::Type::start) keys += write_header(body, *message.header);
  if (message.type == Message::Type::image) {
    const Channel& channel = message.channels.at(0);
    body.text("image_id").natural(message.image_id).text("data").map(1).text(channel.name);
    write_pixels(body, channel.format, channel.chunk.size());
    keys += 2;
  }
  cbor::Encoder whole;
  whole.tag(self_described_tag).map(keys);
  whole.bytes.insert(whole.bytes.end(), body.bytes.begin(), body.bytes.end());
  return std::move(whole.bytes);
}

}  // namespace ewald::io::stream
