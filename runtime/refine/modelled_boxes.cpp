#include "runtime/refine/modelled_boxes.hpp"

#include <algorithm>
#include <cmath>

namespace ewald::refine {
namespace {

/// As many as keep the sum over a pixel within 0.5 % of its integral.
int subpixels_for(const PeakModel& peaks, const SpotBox& box) {
  constexpr double min_sigma_in_subpixels = 0.6, max_subpixels = 16;
  const Mat3 precision = inverse(peaks.covariance_at(box.q));
  const double sharpest = std::max(dot(box.by_x, precision * box.by_x), dot(box.by_y, precision * box.by_y));
  return static_cast<int>(
      std::fmax(std::fmin(std::ceil(min_sigma_in_subpixels * std::sqrt(sharpest)), max_subpixels), 1));
}

}  // namespace

ModelledBoxes::ModelledBoxes(SharedState& shared, const CutShot& cut, const Shoeboxes& all, const Filter& keeps)
    : model(cut.model),
      shared_(&shared),
      shot_(cut.shot),
      detector_(cut.detector),
      shoeboxes_(all.selected(shared.engine, keeps)),
      pixels_(shared.engine.constant(shoeboxes_.pixels, "shoebox_pixels")),
      spots_(shared.engine, "shoebox_spots") {
  std::vector<SpotBox> spots;
  spots.reserve(boxes().size());
  for (const Box& box : boxes()) {
    const PixelRay ray(model.beam(), detector_, box.place.panel, box.x, box.y);
    spots.push_back({.hkl = model::to_vector(box.hkl),
                     .q = ray.q,
                     .by_x = ray.by_x,
                     .by_y = ray.by_y,
                     .acceptance = ray.acceptance,
                     .x = box.x - box.place.fast,
                     .y = box.y - box.place.slow,
                     .weight = 1,
                     .first_pixel = box.first_pixel,
                     .width = box.place.n_fast,
                     .height = box.place.n_slow,
                     .row = box.row,
                     .subpixels = 1});
  }
  spots_.set(spots);
  pixel_model_ = shared.problem.settings.is_sampled() && !boxes().empty() ? sampled_model(*this) : gaussian_model();
}

PixelRay ModelledBoxes::ray(std::size_t box) const {
  const Box& own = boxes()[box];
  return {model.beam(), detector(), own.place.panel, own.x, own.y};
}

BoxParams ModelledBoxes::params_at(const Values& values) const {
  return {model.peak_model(values), std::pow(shoeboxes_.read_noise, 2), boxes().size(), shoeboxes_.pixels.size()};
}

std::vector<Vec3> ModelledBoxes::moved_q() const {
  std::vector<Vec3> moved(shared_->detector ? boxes().size() : 0);
  for (std::size_t box = 0; box < moved.size(); ++box) moved[box] = ray(box).q;
  return moved;
}

void ModelledBoxes::choose_subpixels(const Values& values) {
  const PeakModel peaks = model.peak_model(values);
  std::vector<SpotBox> spots(spots_.values().begin(), spots_.values().end());
  for (SpotBox& spot : spots) spot.subpixels = subpixels_for(peaks, spot);
  spots_.set(spots);
}

Array<double> ModelledBoxes::image(const Values& values) {
  choose_subpixels(values);
  return pixel_model_->image(*this, values);
}

ModelledBoxes::Comparison ModelledBoxes::compare(const Values& values) {
  choose_subpixels(values);
  Item item(shared_->engine);
  Comparison found{pixel_model_->add_image(item, *this, values), shared_->engine.array<BoxResidual>(boxes().size())};
  const BoxParams params = params_at(values);
  place<Residuals>(item, Residuals::cost(params));
  item.submit<Residuals>(params, spots_.buffer(), pixels_, found.image, item.output(found.residuals, "residuals"));
  item.finish().get();
  return found;
}

FitQuality ModelledBoxes::quality(const Values& values) { return quality_of(compare(values).residuals.span()); }

void ModelledBoxes::weigh_pixels(const Buffer<const double>& image, double profile_error) {
  const Buffer<float> weights = shared_->engine.temporary<float>(image.size(), "pixel_weights");
  Item item(shared_->engine);
  item.set_owner(shot_);  // It is too short to be placed: the policy runs it where the image is.
  item.submit<PixelWeights>({profile_error}, pixels_, image, weights);
  item.finish().get();
  pixel_weights_ = weights;
}

FitQuality ModelledBoxes::reweigh(const Values& values, Purpose purpose) {
  const Comparison found = compare(values);
  const FitQuality quality = quality_of(found.residuals.span());
  const PeakModel peaks = model.peak_model(values);
  const std::vector<Vec3> moved = moved_q();
  std::vector<SpotBox> spots(spots_.values().begin(), spots_.values().end());
  std::vector<double> squared_excitations(spots.size());
  for (std::size_t i = 0; i < spots.size(); ++i)
    squared_excitations[i] = GaussianSpot(peaks, spots[i], moved.empty() ? spots[i].q : moved[i]).squared_excitation;

  std::vector<double> weights = robust_weights(found.residuals.span(), squared_excitations, purpose);
  if (purpose == Purpose::spots && !shared_->problem.settings.is_sampled()) {
    weigh_pixels(found.image, quality.misfit);
    soften_for_pixel_weights(weights);
  }
  pixel_model_->set_weights(*this, weights);
  for (std::size_t i = 0; i < spots.size(); ++i) spots[i].weight = weights[i];
  spots_.set(spots);
  return quality;
}

std::optional<ShotLikelihood> ModelledBoxes::likelihood(const Values& values, Wanted wanted) const {
  if (!model.admits(values)) return {};
  std::optional<ShotLikelihood> found = pixel_model_->likelihood(*this, values, wanted);
  if (found) found->target += model.restrain(values, found->slopes);
  return found;
}

}  // namespace ewald::refine
