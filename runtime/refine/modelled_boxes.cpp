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

std::vector<BoxResidual> ModelledBoxes::residuals(const Values& values) {
  const std::vector<double> modelled = image(values);
  return run_on_host<Residuals>(shared_->engine, [&] { return residuals_of(shoeboxes_, modelled); }).get();
}

FitQuality ModelledBoxes::quality(const Values& values) { return quality_of(residuals(values)); }

FitQuality ModelledBoxes::reweigh(const Values& values, Purpose purpose) {
  std::vector<BoxResidual> found = residuals(values);
  const PeakModel peaks = model.peak_model(values);
  for (std::size_t box = 0; box < found.size(); ++box)
    found[box].squared_excitation = spot(peaks, box).squared_excitation();
  weights_ = robust_weights(found, purpose);
  pixel_model_->set_weights(*this, weights_);
  return quality_of(found);
}

std::optional<ShotLikelihood> ModelledBoxes::likelihood(const Values& values, Wanted wanted) const {
  if (!model.admits(values)) return {};
  std::optional<ShotLikelihood> found = pixel_model_->likelihood(*this, values, wanted);
  if (found) found->target += model.restrain(values, found->slopes);
  return found;
}

}  // namespace ewald::refine
