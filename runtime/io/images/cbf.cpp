#include "runtime/io/images/cbf.hpp"

#include <fmt/core.h>
#include <md5.h>

#include <algorithm>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <cctype>
#include <charconv>
#include <cmath>

#include "codelets/bragg/frames/decode_rules.hpp"
#include "runtime/io/still_step.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

using bragg::DamagedFrame;
using Compression = CbfSection::Compression;
constexpr std::size_t npos = std::string_view::npos;

/// MIME's names and values match in any letter case.
std::size_t position_of(std::string_view part, std::string_view text) {
  if (const std::size_t exact = text.find(part); exact != npos) return exact;
  const auto is_alike = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  const auto* const found = std::search(text.begin(), text.end(), part.begin(), part.end(), is_alike);
  return found == text.end() ? npos : found - text.begin();
}

bool holds(std::string_view text, std::string_view part) { return position_of(part, text) != npos; }

/// A damaged header may hold anything.
std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 40));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

struct Lines {
  /// The rest of the first line with this key.
  std::optional<std::string_view> find(std::string_view key) const {
    const std::size_t at = position_of(key, text);
    if (at == npos) return std::nullopt;
    const std::string_view rest = text.substr(at + key.size());
    return rest.substr(0, rest.find_first_of("\r\n"));
  }

  /// The n-th number in that.
  std::optional<double> number(std::string_view key, int n = 0) const {
    const std::string_view line = find(key).value_or("");
    for (const char* at = line.data(); at != line.data() + line.size();) {
      double value = 0;
      const auto [end, error] = std::from_chars(at, line.data() + line.size(), value);
      if (error == std::errc{} && n-- == 0) return value;
      at = std::max(end, at + 1);
    }
    return std::nullopt;
  }

  /// From metres, unless the line says mm.
  std::optional<double> millimetres(std::string_view key, int n = 0) const {
    const std::optional<double> value = number(key, n);
    return value && find(key)->find("mm") == npos ? 1000 * *value : value;
  }

  std::string_view text;
};

using Md5 = std::array<std::uint8_t, MD5_DIGEST_LENGTH>;

/// A garbled digest gives one that no pixels have.
Md5 digest_from_base64(std::string_view text) try {
  namespace iterators = boost::archive::iterators;
  constexpr std::size_t digits = 22;
  Md5 digest{};
  if (text.size() < digits) return digest;
  using Bytes = iterators::transform_width<iterators::binary_from_base64<const char*>, 8, 6>;
  Bytes byte(text.data());
  for (std::uint8_t& each : digest) {
    each = *byte;
    ++byte;
  }
  return digest;
} catch (const boost::archive::iterators::dataflow_exception&) {
  return {};
}

Compression compression_of(const Lines& mime) {
  const std::optional<std::string_view> conversions = mime.find("conversions=");
  if (!conversions) return Compression::none;
  for (const auto& [name, compression] : {std::pair{"x-CBF_BYTE_OFFSET", Compression::byte_offset},
                                          {"x-CBF_PACKED_V2", Compression::packed_v2},
                                          {"x-CBF_PACKED", Compression::packed},
                                          {"x-CBF_CANONICAL", Compression::canonical}}) {
    if (holds(*conversions, name)) return compression;
  }
  throw InputError(fmt::format("its pixels have the conversion {}, which is not supported", printable(*conversions)));
}

/// The MIME lines lie between `first` and the marker.
CbfSection parse_section(std::string_view file, std::size_t first, std::size_t marker) {
  const Lines mime{file.substr(first, marker - first)};
  CbfSection section{.compression = compression_of(mime)};
  section.is_flat = section.compression > Compression::byte_offset && holds(mime.text, "\"flat\"");
  const std::string_view type = mime.find("X-Binary-Element-Type:").value_or("");
  section.is_real = holds(type, "-bit real");
  section.is_signed = !holds(type, "unsigned");
  const double bits = std::abs(mime.number("X-Binary-Element-Type:").value_or(0));
  if (section.is_real ? bits != 32 && bits != 64
                      : !holds(type, "-bit integer") || (bits != 8 && bits != 16 && bits != 32))
    throw InputError(fmt::format("its X-Binary-Element-Type is{}, which is not supported", printable(type)));
  section.element_bits = static_cast<int>(bits);
  if (holds(mime.find("X-Binary-Element-Byte-Order:").value_or(""), "BIG_ENDIAN"))
    throw InputError("its X-Binary-Element-Byte-Order is BIG_ENDIAN, which is not supported");

  const auto count = [&](std::string_view key, double most) {
    const double value = mime.number(key).value_or(0);
    if (!(value >= 1 && value <= most)) throw DamagedFrame(fmt::format("{} must lie between 1 and {}", key, most));
    return static_cast<std::size_t>(value);
  };
  section.width = static_cast<int>(count("X-Binary-Size-Fastest-Dimension:", 1 << 16));
  section.height = static_cast<int>(count("X-Binary-Size-Second-Dimension:", 1 << 16));
  const std::size_t pixels = count("X-Binary-Number-of-Elements:", bragg::most_pixels);
  section.bytes = {marker + cbf_binary_marker.size(), count("X-Binary-Size:", 1 << 30)};
  const std::string_view md5 = trimmed(mime.find("Content-MD5:").value_or(""));
  if (!md5.empty() && !md5.starts_with('=')) section.md5 = digest_from_base64(md5);
  const std::size_t max_pixels_per_byte = section.compression > Compression::byte_offset ? 256 : 1;
  if (pixels != bragg::ImageShape{section.width, section.height}.pixels() ||
      pixels > max_pixels_per_byte * section.bytes.size) {
    throw DamagedFrame("X-Binary-Number-of-Elements does not agree with the dimensions and the size");
  }
  return section;
}

/// Where the section ends.
std::size_t require_whole(std::string_view file, const CbfSection& section) {
  const auto& [start, size] = section.bytes;
  if (file.size() - start < size) {
    throw DamagedFrame(
        fmt::format("the file is cut short: it has {} of the {} bytes of its pixels", file.size() - start, size));
  }
  return start + size;
}

void require_digest(std::string_view file, const CbfSection& section) {
  if (!section.md5) return;
  MD5_CTX context;
  Md5 digest;
  MD5Init(&context);
  MD5Update(&context, reinterpret_cast<const std::uint8_t*>(file.data()) + section.bytes.start, section.bytes.size);
  MD5Final(digest.data(), &context);
  if (digest != section.md5) throw DamagedFrame("the pixels do not match Content-MD5");
}

bool suits_codelet(const CbfSection& section) {
  return section.compression == Compression::byte_offset && section.element_bits == 32 && !section.is_real;
}

class CbfHeader final : public ImageHeader {
 public:
  CbfHeader(std::string_view start, std::size_t marker)
      : text_(start.substr(0, marker)), first_(parse_section(start, 0, marker)) {}

  HeaderGeometry geometry(const GeometryOverrides& overrides) const override {
    const Lines lines{text_};
    HeaderGeometry geometry;
    std::optional<double> wavelength = lines.number("# Wavelength");
    if (const std::optional<ImgCif>& own = tables()) {
      geometry = {own->beam, own->detector};
      if (own->wavelength) wavelength = own->wavelength;
    } else {
      geometry.detector.panels = {flat_detector().place(overrides)};
    }
    geometry.beam.wavelength = usable_wavelength(wavelength, overrides);
    // A beamline that does not set it leaves 0.
    if (const double fraction = lines.number("# Polarization").value_or(0); fraction > 0 && fraction <= 1)
      geometry.beam.polarization_fraction = fraction;
    for (model::Panel& panel : geometry.detector.panels) describe_sensor(panel, geometry.beam.wavelength);
    return geometry;
  }

  HeaderScan scan() const override {
    if (const std::optional<ImgCif>& own = tables(); own && own->scan) return *own->scan;
    const Lines lines{text_};
    const auto angle = [&](const std::string& key) {
      constexpr double unset = -9999;
      const std::optional<double> value = lines.number(key);
      return value != unset && std::isfinite(value.value_or(0)) ? value : std::nullopt;
    };
    const std::optional<double> increment = angle("# Angle_increment");
    model::Sweep sweep{
        .frames = 1, .start = angle("# Start_angle").value_or(NAN), .step = step_or_zero(increment.value_or(0))};
    for (const std::string circle : {"Omega", "Phi", "Chi"}) {
      if (sweep.step != 0 || (increment && !holds(lines.find("# Oscillation_axis").value_or(""), circle))) continue;
      sweep.step = step_or_zero(angle("# " + circle + "_increment").value_or(0));
      if (sweep.step != 0) sweep.start = angle("# " + circle + " ").value_or(NAN);
    }
    return {sweep};
  }

  std::optional<bragg::StoredImage> packed(std::string_view file) const override {
    const std::size_t end = require_whole(file, first_);
    if (!suits_codelet(first_) || file.find(cbf_binary_marker, end) != npos) return std::nullopt;
    return bragg::StoredImage{
        .packing = {bragg::Encoding::byte_offset, 4, true, static_cast<std::uint32_t>(first_.bytes.start),
                    static_cast<std::uint32_t>(first_.bytes.size)},
        .width = first_.width,
        .height = first_.height,
        .md5 = first_.md5};
  }

  /// Several arrays lie below one another.
  PlainImage unpack(std::string_view file) const override {
    PlainImage image{first_.width};
    for (CbfSection section = first_;;) {
      const std::size_t end = require_whole(file, section),
                        count = bragg::ImageShape{image.width, section.height}.pixels();
      if (section.width != image.width || image.pixels.size() + count > bragg::most_pixels)
        throw InputError("its arrays must have one width, and at most 2^28 pixels together");
      require_digest(file, section);
      const std::vector<std::int32_t> pixels =
          suits_codelet(section) ? unpack_byte_offset(file.substr(section.bytes.start, section.bytes.size), count)
                                 : unpack_with_cbflib(file, section);
      if (pixels.empty()) throw DamagedFrame("its pixels do not unpack");
      image.pixels.insert(image.pixels.end(), pixels.begin(), pixels.end());
      image.height += section.height;
      const std::size_t marker = file.find(cbf_binary_marker, end);
      if (marker == npos) return image;
      section = parse_section(file, end, marker);
    }
  }

 private:
  /// A beamline's template for these may be faulty, and is then not needed beside the lines of a Pilatus.
  const std::optional<ImgCif>& tables() const {
    if (tables_ || text_.find("_array_structure_list_axis.") == npos) return tables_;
    try {
      tables_ = parse_img_cif(text_);
    } catch (const InputError&) {
      if (!holds(text_, "# Beam_xy")) throw;
    }
    return tables_;
  }

  FlatDetector flat_detector() const {
    const Lines lines{text_};
    if (lines.find("# Detector:").value_or("").find("12M") != npos)
      throw InputError("a Pilatus 12M is curved; give the geometry with --experiment");
    FlatDetector flat{.distance = lines.millimetres("# Detector_distance"),
                      .two_theta = lines.number("# Detector_2theta").value_or(0)};
    flat.panel.width = first_.width;
    flat.panel.height = first_.height;
    flat.panel.pixel_fast = lines.millimetres("# Pixel_size", 0).value_or(0);
    flat.panel.pixel_slow = lines.millimetres("# Pixel_size", 1).value_or(0);
    if (!(flat.panel.pixel_fast > 0 && flat.panel.pixel_slow > 0))
      throw InputError("the header has no usable Pixel_size; give the geometry with --experiment");
    if (const std::optional<double> y = lines.number("# Beam_xy", 1))
      flat.beam_centre = {*lines.number("# Beam_xy"), *y};
    return flat;
  }

  void describe_sensor(model::Panel& panel, double wavelength) const {
    const Lines lines{text_};
    if (lines.find("# Count_cutoff")) {
      panel.trusted_max = lines.number("# Count_cutoff").value_or(0);
      if (!(panel.trusted_max > 0)) throw InputError("the header has no usable Count_cutoff; give --experiment");
    }
    if (!first_.is_real && first_.element_bits < 32) {  // Its two largest values are overloads or flags.
      const double max_value = std::exp2(first_.element_bits - (first_.is_signed ? 1 : 0)) - 3;
      panel.trusted_max = std::min(panel.trusted_max, max_value);
    }
    constexpr std::string_view sensor = " sensor, thickness";
    const std::size_t end = text_.find(sensor);
    if (end == npos || !(lines.number(sensor) > 0)) return;
    const std::size_t first = text_.find_last_of("# \n", end - 1) + 1;
    panel.thickness = *lines.millimetres(sensor);
    set_sensor(panel, printable(lines.text.substr(first, end - first)), wavelength);
  }

  std::string text_;
  CbfSection first_;
  mutable std::optional<ImgCif> tables_;
};

}  // namespace

std::unique_ptr<const ImageHeader> parse_cbf_header(std::string_view start) {
  const std::size_t marker = start.find(cbf_binary_marker);
  if (marker != npos) return std::make_unique<CbfHeader>(start, marker);
  throw DamagedFrame(holds(start, "Content-Transfer-Encoding: BASE64")
                         ? "its pixels are in BASE64; only binary CBF is supported"
                         : "the file ends before its pixels");
}

std::vector<std::int32_t> unpack_byte_offset(std::string_view bytes, std::size_t count) {
  std::vector<std::int32_t> pixels(count);
  const auto *at = reinterpret_cast<const std::uint8_t*>(bytes.data()), *const end = at + bytes.size();
  std::uint32_t value = 0;
  for (std::int32_t& pixel : pixels) {
    if (at == end) return {};
    const bragg::Token token = bragg::read_token(at, end - at);
    if (token.bytes > end - at) return {};
    at += token.bytes;
    pixel = static_cast<std::int32_t>(value += token.delta);
  }
  return pixels;
}

}  // namespace ewald::io
