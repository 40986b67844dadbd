#include "runtime/model/detector.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

#include "codelets/core/error.hpp"

namespace ewald::model {

int Detector::image_width() const {
  int width = 0;
  for (const Panel& panel : panels) width = std::max(width, panel.image_x + panel.width);
  return width;
}

int Detector::image_height() const {
  int height = 0;
  for (const Panel& panel : panels) height = std::max(height, panel.image_y + panel.height);
  return height;
}

void Detector::stack_panels() {
  int row = 0;
  for (Panel& panel : panels) {
    panel.image_x = 0;
    panel.image_y = row;
    row += panel.height;
  }
}

bool Detector::panels_overlap_in_image() const {
  for (auto a = panels.begin(); a != panels.end(); ++a) {
    for (auto b = panels.begin(); b != a; ++b) {
      if (a->image_x < b->image_x + b->width && b->image_x < a->image_x + a->width &&
          a->image_y < b->image_y + b->height && b->image_y < a->image_y + a->height) {
        return true;
      }
    }
  }
  return false;
}

void Detector::validate() const {
  constexpr int max_panels = 4096, longest_side = 1 << 16;
  if (panels.empty() || panels.size() > max_panels) throw InputError("the detector must have 1 to 4096 panels");
  for (std::size_t i = 0; i < panels.size(); ++i) {
    const Panel& panel = panels[i];
    const auto require = [i](bool holds, const char* what) {
      if (!holds) throw InputError("panel " + std::to_string(i) + ": " + what);
    };
    require(panel.width > 0 && panel.height > 0 && panel.width <= longest_side && panel.height <= longest_side,
            "its size must be 1 to 65536 pixels each way");
    require(std::min(panel.image_x, panel.image_y) >= 0 && std::max(panel.image_x, panel.image_y) < 1 << 29,
            "its offset in the image is negative or too large");
    require(panel.pixel_fast > 0 && panel.pixel_slow > 0 && std::isfinite(panel.pixel_fast + panel.pixel_slow),
            "the pixel size must be positive");
    require(std::abs(length(panel.fast) - 1) < 1e-6 && std::abs(length(panel.slow) - 1) < 1e-6 &&
                length(panel.normal()) > 0.1,
            "the fast and slow axes must be unit vectors that span a plane");
    require(panel.distance() > 1e-6 && std::isfinite(panel.distance()), "its distance from the sample is zero");
    require(panel.thickness >= 0 && panel.mu >= 0 && std::isfinite(panel.thickness + panel.mu),
            "thickness and mu must not be negative");
    require(panel.gain > 0 && std::isfinite(panel.gain + panel.pedestal), "the gain must be positive");
    require(panel.trusted_min <= panel.trusted_max, "the trusted range is empty");
  }
}

double attenuation(std::string_view material, double wavelength) {
  std::string name(material);
  std::transform(name.begin(), name.end(), name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name != "si" && name != "silicon") return 0;
  // DIALS's coefficients, in 1/mm. A power law joins them.
  constexpr std::array wavelengths{0.6, 0.8, 0.96859, 1.0, 1.3, 1.54, 2.0};
  constexpr std::array silicon{0.9493, 2.1901, 3.8326, 4.2080, 9.0579, 14.796, 31.203};
  std::size_t i = 0;
  while (i + 2 < wavelengths.size() && wavelength > wavelengths[i + 1]) ++i;
  const double exponent = std::log(silicon[i + 1] / silicon[i]) / std::log(wavelengths[i + 1] / wavelengths[i]);
  return silicon[i] * std::pow(wavelength / wavelengths[i], exponent);
}

}  // namespace ewald::model
