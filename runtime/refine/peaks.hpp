// Where each reflection meets the detector, how wide it is there, and how bright.
#pragma once

#include <vector>

#include "runtime/refine/shot_model.hpp"

namespace ewald::refine {

/// The ray to a point of a panel, and how its scattering vector changes near that point.
struct PixelRay {
  PixelRay(const model::Beam& beam, const diffraction::Detector& detector, int panel, double x, double y);

  /// How q changes as the ray's end moves, in mm. The map is symmetric, so it also takes a slope by q to one by that.
  Vec3 bend(Vec3 move) const { return bend_rate * (move - dot(move, direction) * direction); }

  Vec3 end, direction;
  double bend_rate;
  Vec3 q;
  Vec3 by_x, by_y;    // For a pixel along each axis.
  double acceptance;  // Polarisation × solid angle × absorbed share.
};

struct Peak {
  model::Miller hkl;
  Vec3 q;
  double excitation;     // From the Ewald sphere, in 1/Å.
  double rocking_width;  // Its standard deviation that way.
  Vec3 ray;

  int panel = -1;
  double x = 0, y = 0;                             // Pixels on the panel.
  double sigma_x = 0, sigma_y = 0, sigma_max = 0;  // In pixels, the last along the spot.
  double photons = 0;                              // For an intensity of 1.
};

/// The detector must outlive it.
class Peaks {
 public:
  Peaks(const ShotModel& model, const Values& values, const diffraction::Detector& detector);

  /// On the panel's plane, however far from the sphere it is.
  Peak on_panel(const model::Miller& hkl, int panel) const;
  /// Those that the detector may show, also if the orientation is a little off.
  std::vector<Peak> predict(double d_min) const;
  /// The least standard deviation of any peak, in pixels.
  double narrowest() const;

 private:
  Peak in_space(const model::Miller& hkl) const;
  /// Returns whether the ray hits the panel.
  bool place(Peak& peak, int panel) const;
  void measure(Peak& peak) const;

  const diffraction::Detector& detector_;
  PeakModel model_;
  model::Beam beam_;
};

}  // namespace ewald::refine
