#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine/input.hpp"
#include "runtime/refine/pixel_model.hpp"
#include "runtime/refine/residuals.hpp"

namespace ewald::refine {

/// Some of a shot's shoeboxes, with their model and their weights. Their pixels go to a device once. Whatever takes
/// values waits.
class ModelledBoxes {
 public:
  using Filter = std::function<bool(const Box&)>;
  /// Has the weights 1.
  ModelledBoxes(SharedState& shared, const CutShot& cut, const Shoeboxes& all, const Filter& keeps);

  SharedState& shared() const { return *shared_; }
  const Shoeboxes& shoeboxes() const { return shoeboxes_; }
  const std::vector<Box>& boxes() const { return shoeboxes_.boxes; }
  /// With the panels where they now are.
  const diffraction::Detector& detector() const { return shared_->detector ? *shared_->detector : detector_; }
  /// Of the sampled model.
  int oversample() const { return detector_.oversample; }
  void set_oversample(int subpixels) { detector_.oversample = subpixels; }

  /// The ray to where a box's reflection was predicted, with its panel where it now is.
  PixelRay ray(std::size_t box) const;

  Array<double> image(const Values& values);
  FitQuality quality(const Values& values);
  /// Weighs and samples each box as these values suggest, which changes the likelihood.
  FitQuality reweigh(const Values& values, Purpose purpose = Purpose::spots);
  /// With the restraints. Empty where the values are beyond the model, or leave a pixel no variance.
  std::optional<ShotLikelihood> likelihood(const Values& values, Wanted wanted = {}) const;

  /// Adds a task of SpotImage, SpotLikelihood or SpotInformation, with these buffers after its inputs.
  template <class K, class... B>
  void submit(Item& item, const Values& values, const B&... outputs) const {
    const BoxParams params = params_at(values);
    place<K>(item, K::cost(params));
    const Buffer<const Vec3> moved = item.copy_in<Vec3>(moved_q(), "shoebox_rays");
    if constexpr (std::is_same_v<K, SpotImage>) {
      item.submit<K>(params, spots_.buffer(), moved, shared_->intensities.buffer(), outputs...);
    } else {
      item.submit<K>(params, spots_.buffer(), moved, shared_->intensities.buffer(), pixels_, pixel_weights_, outputs...,
                     shared_->scratch);
    }
  }

  ShotModel model;

 private:
  struct Comparison {
    Buffer<const double> image;
    Array<BoxResidual> residuals;
  };

  template <class K>
  void place(Item& item, Cost cost) const {
    constexpr Cost round_trip{0, 2e-5, 0, 2e-5};  // A small copy takes this long, whatever its size.
    item.set_owner(shot_);
    item.place<K>(cost + round_trip);
  }
  BoxParams params_at(const Values& values) const;
  /// For each box, or empty if no panel has moved.
  std::vector<Vec3> moved_q() const;
  void choose_subpixels(const Values& values);
  Comparison compare(const Values& values);
  void weigh_pixels(const Buffer<const double>& image, double profile_error);

  SharedState* shared_;
  std::size_t shot_;
  diffraction::Detector detector_;
  Shoeboxes shoeboxes_;
  Buffer<const BoxPixel> pixels_;
  Input<SpotBox> spots_;
  Buffer<const float> pixel_weights_;  // Empty while all are 1.
  std::unique_ptr<PixelModel> pixel_model_;
};

}  // namespace ewald::refine
