#include "runtime/bragg/frame_checks.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "codelets/bragg/integrate/predict_steps.hpp"

namespace ewald::bragg {

void check_beam(const model::Beam& beam) {
  if (!(beam.wavelength >= 0.01 && beam.wavelength <= 100 && std::abs(length(beam.direction) - 1) < 1e-9)) {
    throw InputError("the beam needs a wavelength of 0.01 to 100 Å and a direction of unit length");
  }
}

void check_frame(Frame& frame, const DetectorTables& tables, const Settings& settings) {
  const ImageShape& shape = tables.shape;
  const double q_max = std::min(2 * tables.greatest_sin_theta / frame.beam.wavelength, 1 / settings.d_min);
  if (frame.crystals.empty() && settings.known_cell) check_reach(settings.known_cell->cell, q_max);
  if (frame.crystals.size() > most_crystals) throw InputError("a frame has more than 8 crystals");
  for (const model::Crystal& crystal : frame.crystals) {
    crystal.cell().validate();
    check_reach(crystal.cell(), q_max);
    if (crystal.mosaic && !(crystal.mosaic->sigma0 > 0 && std::isfinite(crystal.mosaic->sigma0)))
      throw InputError("a crystal's domain size must be positive");
  }
  const bool fits_detector = frame.pixels.empty()
                                 ? frame.image.width == shape.width && frame.image.height == shape.height
                                 : frame.pixels.size() == shape.pixels();
  if (!fits_detector) {
    throw InputError("an image does not have the detector's " + std::to_string(shape.width) + " x " +
                     std::to_string(shape.height) + " pixels");
  }
  if (frame.pixels.empty()) frame.image.check();
}

void require_on_panel(const model::Detector& detector, int panel, double x, double y) {
  if (!(panel >= 0 && panel < std::ssize(detector.panels) && x >= 0 && x < detector.panels[panel].width && y >= 0 &&
        y < detector.panels[panel].height)) {
    throw InputError("the position (" + std::to_string(x) + ", " + std::to_string(y) + ") is not on panel " +
                     std::to_string(panel));
  }
}

void check_centres(const model::Detector& detector, std::span<const Reflection> centres) {
  if (centres.size() > max_reflections) throw InputError("a frame has more than 4 million reflections");
  for (const Reflection& centre : centres) {
    require_on_panel(detector, centre.panel, centre.x, centre.y);
    if (!(centre.d > 0)) throw InputError("a reflection's resolution must be positive");
  }
}

}  // namespace ewald::bragg
