#include "runtime/refine/modelled_boxes.hpp"

#include "runtime/engine/host_task.hpp"

namespace ewald::refine {
namespace {

struct Residuals {
  static constexpr char name[] = "refine.residuals";
  static constexpr double seconds = 1e-3;
};

}  // namespace

ModelledBoxes::ModelledBoxes(SharedState& shared, const CutShot& cut, const Shoeboxes& all, const Filter& keeps)
    : model(cut.model),
      shared_(&shared),
      detector_(cut.detector),
      shoeboxes_(all.selected(keeps)),
      weights_(boxes().size(), 1) {
  samplings_.reserve(boxes().size());
  for (const Box& box : boxes()) samplings_.push_back({{model.beam(), detector_, box.place.panel, box.x, box.y}});
  pixel_model_ = shared.problem.settings.is_sampled() && !boxes().empty() ? sampled_model(*this) : gaussian_model();
}

PixelRay ModelledBoxes::ray(std::size_t box) const {
  const Box& own = boxes()[box];
  return shared_->detector ? PixelRay(model.beam(), detector(), own.place.panel, own.x, own.y) : samplings_[box].ray;
}

GaussianSpot ModelledBoxes::spot(const PeakModel& peaks, std::size_t box) const {
  return {peaks, boxes()[box], samplings_[box], ray(box).q};
}

std::vector<double> ModelledBoxes::image(const Values& values) {
  const PeakModel peaks = model.peak_model(values);
  for (SpotSampling& sampling : samplings_) sampling.choose_subpixels(peaks);
  return pixel_model_->image(*this, values);
}

std::vector<BoxResidual> ModelledBoxes::residuals(std::span<const double> modelled) const {
  return run_on_host<Residuals>(shared_->engine, [&] { return residuals_of(shoeboxes_, modelled); }).get();
}

FitQuality ModelledBoxes::quality(const Values& values) { return quality_of(residuals(image(values))); }

FitQuality ModelledBoxes::reweigh(const Values& values, Purpose purpose) {
  const std::vector<double> modelled = image(values);
  std::vector<BoxResidual> found = residuals(modelled);
  const FitQuality quality = quality_of(found);
  const PeakModel peaks = model.peak_model(values);
  for (std::size_t box = 0; box < found.size(); ++box)
    found[box].squared_excitation = spot(peaks, box).squared_excitation();
  weights_ = robust_weights(found, purpose);
  if (purpose == Purpose::spots && !shared_->problem.settings.is_sampled())
    pixel_weights_ = share_weights_with_pixels(shoeboxes_, modelled, quality.misfit, weights_);
  pixel_model_->set_weights(*this, weights_);
  return quality;
}

std::optional<ShotLikelihood> ModelledBoxes::likelihood(const Values& values, Wanted wanted) const {
  if (!model.admits(values)) return {};
  std::optional<ShotLikelihood> found = pixel_model_->likelihood(*this, values, wanted);
  if (found) found->target += model.restrain(values, found->slopes);
  return found;
}

}  // namespace ewald::refine
