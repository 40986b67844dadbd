#include "runtime/io/images/smv.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "runtime/io/still_step.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::io {
namespace {

using bragg::DamagedFrame;

/// ADSC's headers seldom give it. Their models are known by their sizes, binned or not, and have DIALS's values.
double usual_gain(const model::Panel& panel) {
  struct Model {
    int side;
    double pixel, gain;
  };
  constexpr Model models[] = {{2304, 0.0816, 1.25}, {4096, 0.0512, 2.4}, {6144, 0.0512, 2.4}, {4168, 0.0324, 2.8}};
  constexpr double tolerance = 0.01;
  for (const Model& model : models) {
    for (const int binning : {1, 2}) {
      if (panel.width == panel.height && panel.width * binning == model.side &&
          std::abs(panel.pixel_fast / (model.pixel * binning) - 1) < tolerance)
        return model.gain;
    }
  }
  return 1;
}

class SmvHeader final : public ImageHeader {
 public:
  explicit SmvHeader(std::string_view start) : text_(start.substr(0, start.find('}'))) {
    for (std::string_view rest = text_; rest.find(';') != std::string_view::npos;
         rest.remove_prefix(rest.find(';') + 1)) {
      const std::string_view entry = rest.substr(0, rest.find(';')), key = entry.substr(0, entry.find('='));
      if (key.size() < entry.size())
        values_[std::string(trimmed(key.substr(key.rfind('\n') + 1)))] = trimmed(entry.substr(key.size() + 1));
    }
    header_bytes_ = count("HEADER_BYTES", 1 << 20);
    width_ = count("SIZE1", 1 << 14);
    height_ = count("SIZE2", 1 << 14);
    if (values_.contains("TYPE") && values_["TYPE"] != "unsigned_short")
      throw InputError("its TYPE is not unsigned_short, which alone is supported");
    if (values_.contains("RAXIS_COMPRESSION_RATIO") ||
        (values_.contains("Data_type") && values_["Data_type"] != "unsigned short int"))
      throw InputError("its Data_type is not plain unsigned short int, which alone is supported");
    if (values_["BYTE_ORDER"] != "little_endian" && values_["BYTE_ORDER"] != "big_endian")
      throw DamagedFrame("its BYTE_ORDER must be little_endian or big_endian");
  }

  HeaderGeometry geometry(const GeometryOverrides& overrides) const override {
    FlatDetector flat{.distance = number("DISTANCE"), .two_theta = number("TWOTHETA").value_or(0)};
    model::Panel& panel = flat.panel;
    panel.pixel_fast = panel.pixel_slow = number("PIXEL_SIZE").value_or(0);
    if (!(panel.pixel_fast > 0))
      throw InputError("the header has no usable PIXEL_SIZE; give the geometry with --experiment");
    panel.width = width_;
    panel.height = height_;
    panel.trusted_min = 1;  // The seams between a CCD's modules hold 0.
    panel.trusted_max = UINT16_MAX - 1;
    for (const char* key : {"CCD_IMAGE_SATURATION", "SATURATED_VALUE"}) {
      if (number(key) > 1) panel.trusted_max = std::min(panel.trusted_max, *number(key) - 1);
    }
    panel.pedestal = number("IMAGE_PEDESTAL").value_or(number("ADC_OFFSET").value_or(0));
    panel.gain = number("GAIN").value_or(usual_gain(panel));
    flat.beam_centre = beam_centre(panel.pixel_fast, overrides.centre_order);
    const model::Panel placed = flat.place(overrides);
    require_plausible_lengths(placed);
    return {{.wavelength = usable_wavelength(number("WAVELENGTH"), overrides)}, {{placed}}};
  }

  bool has_open_centre_order() const override { return true; }

  HeaderScan scan() const override {
    return {{.frames = 1,
             .start = number("OSC_START").value_or(number("PHI").value_or(NAN)),
             .step = step_or_zero(number("OSC_RANGE").value_or(0))}};
  }

  PlainImage unpack(std::string_view file) const override {
    const std::size_t count = bragg::ImageShape{width_, height_}.pixels();
    if (file.size() < header_bytes_ + 2 * count) throw DamagedFrame("the file is cut short");
    const auto* const bytes = reinterpret_cast<const std::uint8_t*>(file.data()) + header_bytes_;
    const std::size_t high = values_.at("BYTE_ORDER") == "big_endian" ? 0 : 1;
    PlainImage image{width_, height_, std::vector<std::int32_t>(count)};
    for (std::size_t i = 0; i < count; ++i) image.pixels[i] = bytes[2 * i + high] << 8 | bytes[2 * i + 1 - high];
    return image;
  }

 private:
  /// The keys are in mm. Their usual order is MOSFLM's and DENZO's, where x runs along the slow axis.
  std::optional<std::array<double, 2>> beam_centre(double pixel, int order) const {
    for (const auto& [x_key, y_key] : {std::pair{"DENZO_X_BEAM", "DENZO_Y_BEAM"},
                                       {"DENZO_XBEAM", "DENZO_YBEAM"},
                                       {"DENZO_BEAM_CENTER_X", "DENZO_BEAM_CENTER_Y"},
                                       {"BEAM_CENTER_X", "BEAM_CENTER_Y"}}) {
      const std::optional<double> x = number(x_key), y = number(y_key);
      if (!x || !y) continue;
      std::array centre{*y / pixel, *x / pixel};
      if ((order & 1) != 0) std::swap(centre[0], centre[1]);
      if ((order & 2) != 0) centre[0] = width_ - centre[0];
      if ((order & 4) != 0) centre[1] = height_ - centre[1];
      return centre;
    }
    return std::nullopt;
  }

  std::optional<double> number(const std::string& key) const {
    const std::optional<double> value = values_.contains(key) ? parse_real(values_.at(key)) : std::nullopt;
    return std::isfinite(value.value_or(0)) ? value : std::nullopt;
  }

  int count(const std::string& key, int most) const {
    const double value = number(key).value_or(0);
    if (!(value >= 1 && value <= most)) throw DamagedFrame(fmt::format("{} must lie between 1 and {}", key, most));
    return static_cast<int>(value);
  }

  std::string text_;
  std::map<std::string, std::string> values_;
  int header_bytes_ = 0, width_ = 0, height_ = 0;
};

}  // namespace

std::unique_ptr<const ImageHeader> parse_smv_header(std::string_view start) {
  return std::make_unique<SmvHeader>(start);
}

}  // namespace ewald::io
