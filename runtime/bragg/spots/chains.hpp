// The spots of a sweep, linked from frame to frame, and where a crystal would put them.
#pragma once

#include <span>
#include <vector>

#include "runtime/bragg/integrate/mosaicity.hpp"
#include "runtime/bragg/integrate/sweep.hpp"

namespace ewald::bragg {

class ChainLinker {
 public:
  /// Every frame, in order. A spot joins the chain of the nearest one on the frame before, if they overlap.
  void add(int frame, std::span<const Spot> spots);

  const std::vector<Chain>& chains() const { return chains_; }
  /// That suit all the spots.
  Radii radii() const;
  /// The stronger half of the chains that the crystal predicts within 3 pixels.
  std::vector<RockingCurve> rocking_curves(const model::Experiment& experiment) const;

 private:
  struct Link {
    std::uint32_t chain;
    int frame;
    float intensity;
  };
  struct End {
    double y, x, reach;
    std::uint32_t chain;
  };
  std::vector<Chain> chains_;
  std::vector<Link> links_;
  std::vector<float> sizes_;
  std::vector<End> ends_;  // On the last frame, by y.
};

/// Links a sweep's table of spots. Throws InputError if they are not on its detector.
ChainLinker link_spots(const model::ReflectionTable& spots, const model::Experiment& sweep);

/// A row for each chain, as refine_geometry takes them.
model::ReflectionTable centroids_of(Engine& engine, const model::Sweep& sweep, std::span<const Chain> chains);

/// Gives the sweep a crystal, if the settings' indexer or else their cell finds one. Only the latter has a fit. Waits.
std::optional<SweepFit> find_crystal(Engine& engine, const SweepSettings& settings, model::Experiment& sweep,
                                     const model::ReflectionTable& spots, const ChainLinker& linked);

/// The least distance between two of the crystal's spots, in pixels.
double spot_spacing(const model::Crystal& crystal, const model::Beam& beam, const model::Detector& detector);

/// The matrix A of the sweep's crystal at this place of the scan.
Mat3 reciprocal_at(const model::Experiment& sweep, double z);

/// A beam, a detector and a goniometer, as chains see them.
struct ChainGeometry {
  ChainGeometry(const model::Beam& beam, const model::Detector& detector, const model::Sweep& sweep);

  struct Mapped {
    Vec3 q;  // In the crystal's frame.
    double zeta;
    bool enters;
  };
  Mapped map(const Chain& chain) const;

  struct Miss {
    double x, y, z;  // From the chain to the nearest passage, in pixels and frames.
    double zeta;
  };
  std::optional<Miss> miss(const Chain& chain, bool enters, Vec3 q) const;

  BeamGeometry beam;
  std::vector<PanelGeometry> panels;
  SweepGeometry sweep;
};

}  // namespace ewald::bragg
