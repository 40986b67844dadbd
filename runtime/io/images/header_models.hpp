// The beam, the detector and the scan as the readers of frames find them, and as users correct them.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "runtime/model/beam.hpp"
#include "runtime/model/detector.hpp"
#include "runtime/model/sweep.hpp"

namespace ewald::io {

struct HeaderGeometry {
  model::Beam beam;
  model::Detector detector;
};

/// One frame's rotation, or a run of them that follow each other. A still's step is 0.
struct HeaderScan {
  model::Sweep sweep;
  bool has_axis = false;
};

/// Each replaces what a header or an experiment list says.
struct GeometryOverrides {
  /// Where the direct beam meets the detector, in pixels of the whole image.
  std::optional<std::array<double, 2>> beam_centre;
  std::optional<double> distance;    // From the sample to the detector's plane, in mm.
  std::optional<double> wavelength;  // Å
  /// For a header that gives only the angle of the detector's arm.
  std::optional<Vec3> two_theta_axis;
  /// Whether the header's beam centre holds with the 2θ arm at 0 or at its angle, or the angle is to be ignored.
  enum class Arm { turns_beam_centre, leaves_beam_centre, is_not_there } arm = Arm::turns_beam_centre;
  /// How to read an SMV beam centre. Bit 0 exchanges x and y; bits 1 and 2 count x and y from the far edge.
  int centre_order = 0;
  static constexpr int centre_orders = 8;

  /// A detector that lies on its side has the beam's electric field along its slow axis.
  bool is_on_its_side = false;

  void apply(model::Beam& beam) const;
  void apply(model::Detector& detector, const model::Beam& beam) const;
};

/// The few numbers by which most headers place a detector. Those that the header lacks are empty.
struct FlatDetector {
  model::Panel panel{"Panel"};                       // All but its origin.
  std::optional<std::array<double, 2>> beam_centre;  // In pixels, with the arm at 0.
  std::optional<double> distance;                    // mm
  double two_theta = 0;                              // Degrees.
  std::optional<Vec3> two_theta_axis;

  /// Throws InputError for what neither the header nor the overrides give.
  model::Panel place(const GeometryOverrides& overrides) const;
};

/// The header's wavelength if it is usable, or else the override. Throws InputError without either.
double usable_wavelength(std::optional<double> stated, const GeometryOverrides& overrides);

/// Throws InputError for a size that only a wrong unit explains.
void require_plausible_lengths(const model::Panel& panel);

/// Sets the material by its formula, the thickness in mm and, for a semiconductor, the attenuation and the parallax.
void set_sensor(model::Panel& panel, std::string_view material, double thickness, double wavelength);

/// Whether frames with these two would need models of their own.
bool differ(const model::Detector& a, const model::Detector& b);
bool differ(const model::Beam& a, const model::Beam& b);

/// Whether the frame has the step of the sweep, and the angle that the sweep has at its number.
bool continues(const model::Sweep& sweep, const model::Sweep& frame);

}  // namespace ewald::io
