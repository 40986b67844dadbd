// From a shot's parameters to the two models of its pixels.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "codelets/refine/gaussian_spot.hpp"
#include "runtime/model/experiment.hpp"
#include "runtime/refine/settings.hpp"
#include "runtime/refine/shot_fit.hpp"

namespace ewald::refine {

/// How the inputs of a shot's spots change with each of its values. They do not with one that is held.
struct SpotJacobian {
  std::array<SpotVector, value::count> changes;

  /// From a function's slopes by those inputs.
  Values by_values(const SpotVector& slopes) const;
};

/// The settings must outlive it.
class ShotModel {
 public:
  /// `earlier` is from a former refinement of this shot, and gives starting values.
  ShotModel(const model::Beam& beam, const model::Crystal& crystal, const Settings& settings,
            const std::optional<model::SpotModel>& earlier = {});

  const model::Beam& beam() const { return beam_; }
  const Values& start() const { return start_; }
  /// Also centres the scale's restraint.
  void set_scale(double logarithm) { start_[value::scale] = centres_[value::scale] = logarithm; }
  /// Of its restraints. 0 for a value that stays as it is.
  const Values& sigmas() const { return sigmas_; }
  /// Whether the values are near enough to the start for the model to be computed.
  bool admits(const Values& values) const;
  /// Returns the restraints' target and adds their slopes. A held value is left without a slope.
  double restrain(const Values& values, Values& slopes) const;

  /// As in model::Crystal.
  Mat3 axes(const Values& values) const;

  PeakModel peak_model(const Values& values) const;
  SpotJacobian spot_jacobian(const Values& values) const;

  /// For the sampled model: sets the beam, the crystal and the mosaic.
  void describe(const Values& values, diffraction::Shot& shot) const;
  /// For the likelihood and the derivatives that `slopes_of` needs. Further parameters may be appended.
  diffraction::Request request() const;
  Values slopes_of(const Values& values, const diffraction::Likelihood& likelihood) const;

  CrystalFit summary(const Values& values) const;
  /// The same model with only its scale free.
  ShotModel with_scale_alone() const;

 private:
  std::array<double, 6> cell(const Values& values) const;
  double cells_across(const Values& values) const;
  /// These four are 0 for a model without them.
  Mat3 mosaic_covariance(const Values& values) const;
  double bandwidth(const Values& values) const;
  std::array<double, 2> divergence_mrad(const Values& values) const;
  Mat3 divergence_covariance(const Values& values) const;

  void tie_cell();
  void start_widths(const model::Crystal& crystal);
  void start_spectrum(const std::optional<model::SpotModel>& earlier);
  void start_gaussian_model(const std::optional<model::SpotModel>& earlier);

  const Settings* settings_;
  model::Beam beam_;
  model::SpaceGroup space_group_;
  diffraction::Crystal crystal_;
  double cell_edge_;           // Of a cube with the starting cell's volume.
  std::array<int, 6> ties_{};  // For each entry of the cell, the first that the lattice moves with it, or −1.
  std::vector<diffraction::MosaicBlock> blocks_;
  std::vector<diffraction::Source> lines_;  // Their wavelengths are deviations from the mean, in bandwidths.
  bool has_divergence_ = false;
  Values start_{}, centres_{}, sigmas_{};
};

}  // namespace ewald::refine
