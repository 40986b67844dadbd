#include "runtime/io/images/cbf/cbf.hpp"

#include <fmt/core.h>
#include <md5.h>

#include <algorithm>
#include <boost/archive/iterators/binary_from_base64.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <cctype>
#include <cmath>

#include "codelets/bragg/frames/decode_steps.hpp"
#include "runtime/io/images/cbf/pilatus_header.hpp"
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

  std::optional<double> number(std::string_view key) const { return nth_number(find(key).value_or("")); }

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
  section.has_uncorrelated_layers = holds(mime.text, "\"uncorrelated_sections\"");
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
  if (constexpr std::string_view key = "X-Binary-Size-Third-Dimension:"; mime.number(key) > 1)
    section.layers = static_cast<int>(count(key, 1 << 12));
  section.height =
      section.layers * static_cast<int>(count("X-Binary-Size-Second-Dimension:", 65536.0 / section.layers));
  const std::size_t pixels = count("X-Binary-Number-of-Elements:", bragg::max_pixels);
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

/// The sections, below one another.
PlainImage cut_out(const PlainImage& arrays, const ImgCif& tables) {
  PlainImage image{tables.detector.image_width(), tables.detector.image_height()};
  for (std::size_t i = 0; i < tables.section_corners.size(); ++i) {
    const auto [x, y] = tables.section_corners[i];
    const model::Panel& panel = tables.detector.panels[i];
    if (panel.width != image.width || x + panel.width > arrays.width || y + panel.height > arrays.height ||
        image.pixels.size() > arrays.pixels.size())
      throw InputError("its sections must have one width, and lie within its arrays");
    for (std::ptrdiff_t row = y; row < y + panel.height; ++row) {
      const auto first = arrays.pixels.begin() + row * arrays.width + x;
      image.pixels.insert(image.pixels.end(), first, first + panel.width);
    }
  }
  return image;
}

class CbfHeader final : public ImageHeader {
 public:
  CbfHeader(std::string_view start, std::size_t marker)
      : text_(start.substr(0, marker)), lines_(text_), first_(parse_section(start, 0, marker)) {}

  HeaderGeometry geometry(const GeometryOverrides& overrides) const override {
    HeaderGeometry geometry;
    std::optional<double> wavelength = lines_.wavelength();
    if (const std::optional<ImgCif>& own = tables()) {
      geometry = {own->beam, own->detector};
      if (own->wavelength) wavelength = own->wavelength;
    } else {
      geometry.detector.panels = {lines_.flat_detector(first_.width, first_.height).place(overrides)};
    }
    geometry.beam.wavelength = usable_wavelength(wavelength, overrides);
    geometry.beam.polarization_fraction = lines_.polarization().value_or(geometry.beam.polarization_fraction);
    for (model::Panel& panel : geometry.detector.panels) {
      describe_sensor(panel, geometry.beam.wavelength);
      if (!tables_) require_plausible_lengths(panel);
    }
    return geometry;
  }

  HeaderScan scan() const override {
    const std::optional<ImgCif>& own = tables();
    return own && own->scan ? *own->scan : HeaderScan{lines_.scan()};
  }

  std::optional<bragg::StoredImage> packed(std::string_view file) const override {
    const std::size_t end = require_whole(file, first_);
    if (!suits_codelet(first_) || has_sections() || file.find(cbf_binary_marker, end) != npos) return std::nullopt;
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
      if (section.width != image.width || image.pixels.size() + count > bragg::max_pixels)
        throw InputError("its arrays must have one width, and at most 2^28 pixels together");
      require_digest(file, section);
      const std::vector<std::int32_t> pixels =
          suits_codelet(section) ? unpack_byte_offset(file.substr(section.bytes.start, section.bytes.size), count)
                                 : unpack_with_cbflib(file, section);
      if (pixels.empty()) throw DamagedFrame("its pixels do not unpack");
      image.pixels.insert(image.pixels.end(), pixels.begin(), pixels.end());
      image.height += section.height;
      const std::size_t marker = file.find(cbf_binary_marker, end);
      if (marker == npos) return has_sections() ? cut_out(image, *tables_) : image;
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
      if (!lines_.has_beam_centre()) throw;
    }
    return tables_;
  }

  bool has_sections() const {
    return text_.find("_array_structure_list_section.") != npos && tables() && !tables_->section_corners.empty();
  }

  void describe_sensor(model::Panel& panel, double wavelength) const {
    constexpr double thickness_of_cspad = 0.5;  // Hart et al. 2012, Proc. SPIE 8504, 85040C.
    if (tables_ && tables_->is_cspad) set_sensor(panel, "Si", thickness_of_cspad, wavelength);
    lines_.describe_sensor(panel, wavelength);
    if (!first_.is_real && first_.element_bits < 32) {  // Its two largest values are overloads or flags.
      const double max_value = std::exp2(first_.element_bits - (first_.is_signed ? 1 : 0)) - 3;
      panel.trusted_max = std::min(panel.trusted_max, max_value);
    }
  }

  std::string text_;
  PilatusHeader lines_;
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
