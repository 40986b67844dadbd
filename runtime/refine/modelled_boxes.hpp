#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/refine/pixel_model.hpp"
#include "runtime/refine/residuals.hpp"

namespace ewald::refine {

/// Some of a shot's shoeboxes, with their model and their weights. Whatever takes values waits.
class ModelledBoxes {
 public:
  using Filter = std::function<bool(const Box&)>;
  /// Has the weights 1.
  ModelledBoxes(SharedState& shared, const CutShot& cut, const Shoeboxes& all, const Filter& keeps);

  SharedState& shared() const { return *shared_; }
  const Shoeboxes& shoeboxes() const { return shoeboxes_; }
  const std::vector<Box>& boxes() const { return shoeboxes_.boxes; }
  const std::vector<double>& weights() const { return weights_; }
  /// A further factor for one pixel of a box.
  double pixel_weight(const Box& box, int place) const {
    return pixel_weights_.empty() ? 1 : pixel_weights_[box.first_pixel + place];
  }
  /// With the panels where they now are.
  const diffraction::Detector& detector() const { return shared_->detector ? *shared_->detector : detector_; }
  /// Of the sampled model.
  int oversample() const { return detector_.oversample; }
  void set_oversample(int subpixels) { detector_.oversample = subpixels; }

  /// The ray to where a box's reflection was predicted, with its panel where it now is.
  PixelRay ray(std::size_t box) const;
  GaussianSpot spot(const PeakModel& peaks, std::size_t box) const;

  std::vector<double> image(const Values& values);
  FitQuality quality(const Values& values);
  /// Weighs and samples each box as these values suggest, which changes the likelihood.
  FitQuality reweigh(const Values& values, Purpose purpose = Purpose::spots);
  /// With the restraints. Empty where the values are beyond the model, or leave a pixel no variance.
  std::optional<ShotLikelihood> likelihood(const Values& values, Wanted wanted = {}) const;

  ShotModel model;

 private:
  std::vector<BoxResidual> residuals(std::span<const double> modelled) const;

  SharedState* shared_;
  diffraction::Detector detector_;
  Shoeboxes shoeboxes_;
  std::vector<SpotSampling> samplings_;
  std::vector<double> weights_;
  std::vector<float> pixel_weights_;
  std::unique_ptr<PixelModel> pixel_model_;
};

}  // namespace ewald::refine
