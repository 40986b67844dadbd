// What is known of one crystal on a still, or of one sweep. Every step from spot finding to scaling takes it.
#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/model/beam.hpp"
#include "runtime/model/crystal.hpp"
#include "runtime/model/detector.hpp"
#include "runtime/model/sweep.hpp"

namespace ewald::model {

struct ImageName {
  std::filesystem::path file;
  std::optional<std::size_t> index;  // From 0, in a file of several frames.
};

/// The rocking curves of a sweep. Those of a still are in its crystal's `mosaic`.
struct Profile {
  double mosaicity = 0;  // A standard deviation in degrees, or 0 if it is not known.
  double window = 4;     // How many standard deviations are integrated on either side.
  /// Small domains widen the curves at low resolution, to the root of mosaicity² + (broadening × d)². Degrees per Å.
  double broadening = 0;
};

/// The spots of a still, as a fit to its pixels found them. Tensors are in the laboratory frame.
struct SpotModel {
  struct Line {
    double wavelength, weight;  // The wavelength is a ratio to the beam's.
  };

  double scale = 1;     // Photons per µm² times the crystal's unit cells, for the reference of that fit.
  double b_factor = 0;  // Å². The reference's intensities are multiplied by exp(−B / 2d²).
  Mat3 domain_covariance = zero_matrix;     // Of one domain's Gaussian peak, in 1/Å².
  Mat3 mosaic_covariance = zero_matrix;     // Of the domains' rotation vectors, in radians².
  std::array<double, 2> divergence_mrad{};  // R.m.s., along the electric field and across it.
  double bandwidth = 0;                     // Relative, r.m.s.

  /// What the fit summed. Without lines, the mosaic and the spectrum were continuous Gaussians.
  std::vector<Line> lines{};
  int mosaic_blocks = 0, oversample = 0, sensor_layers = 0;
};

struct Experiment {
  Beam beam;
  /// Every panel is in the laboratory frame. Experiments share detectors, so a step that moves one makes a new one.
  std::shared_ptr<const Detector> detector;
  Sweep sweep{};                     // The goniometer and the scan. A still's step is 0.
  std::optional<Crystal> crystal{};  // As it lies with every angle of the goniometer at 0.
  Drift drift{};                     // The crystal's scan-varying model.
  Profile profile{};

  std::string identifier{};
  std::vector<ImageName> images{};
  /// Set if DIALS's imageset names an external mask, gain or pedestal: the key of that entry. Such files are Python
  /// pickles, which Ewald cannot read.
  std::string unreadable_correction{};
  std::optional<SpotModel> spot_model{};  // A step that changes the crystal resets it.

  bool is_sweep() const { return sweep.step != 0; }
};

}  // namespace ewald::model
