// The two models of a shot's pixels, behind one interface.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/refine/cut_shot.hpp"

namespace ewald::refine {

/// Further derivatives, beside those by a shot's own values.
struct Wanted {
  bool intensities = false, hessians = false, panels = false;
};

/// One shot's derivatives by the intensity of one row of the reference.
struct ShotTerm {
  std::size_t row;
  double slope, hessian;
  /// The variance of its modelled photons from the errors of the shot's own values, over that of its observed ones.
  double leverage = 0;
};

/// Slopes by a panel's shift in mm, and by its turn about its pivot in degrees.
struct PanelTerm {
  std::size_t panel;
  Vec3 force, torque;
};

/// Weighted box by box, and without restraints.
struct ShotLikelihood {
  double target = 0;
  Values slopes{};
  std::vector<ShotTerm> intensities;  // By rising row.
  std::vector<PanelTerm> panels;
};

class ModelledBoxes;

/// An image has the photons above the background, for each of the pixels. Every function may wait.
class PixelModel {
 public:
  virtual ~PixelModel() = default;

  virtual Array<double> image(const ModelledBoxes& boxes, const Values& values) const = 0;
  /// For the item's later tasks.
  virtual Buffer<const double> add_image(Item& item, const ModelledBoxes& boxes, const Values& values) const = 0;
  /// Empty if the values leave a pixel no variance.
  virtual std::optional<ShotLikelihood> likelihood(const ModelledBoxes& boxes, const Values& values,
                                                   Wanted wanted) const = 0;
  /// Is called before the first likelihood, and with each new set of weights. It may round them.
  virtual void set_weights(const ModelledBoxes& boxes, std::span<double> weights) = 0;
};

/// A Poisson likelihood of GaussianSpots.
std::unique_ptr<PixelModel> gaussian_model();
/// The diffraction system's Gaussian likelihood. Throws InputError for boxes that it cannot compute.
std::unique_ptr<PixelModel> sampled_model(const ModelledBoxes& boxes);

/// Its rows are the fast axis, the slow axis and the normal that points away from the crystal.
Mat3 panel_axes(Vec3 origin, Vec3 fast, Vec3 slow);

}  // namespace ewald::refine
