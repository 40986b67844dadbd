#include <algorithm>
#include <cmath>

#include "runtime/refine/modelled_boxes.hpp"

namespace ewald::refine {
namespace {

using diffraction::Parameter;

constexpr std::array panel_parameters{Parameter::panel_x,        Parameter::panel_y,
                                      Parameter::panel_z,        Parameter::panel_rot_fast,
                                      Parameter::panel_rot_slow, Parameter::panel_rot_normal};

/// The likelihood divides each pixel by a whole multiplicity, and this one stands for the weight 1. With coarser steps,
/// a box whose weight lies between two of them can keep a fit from settling.
constexpr double unit_multiplicity = 64;

/// Undoes that multiplicity.
void to_unit_weight(ShotLikelihood& likelihood) {
  likelihood.target *= unit_multiplicity;
  for (double& slope : likelihood.slopes) slope *= unit_multiplicity;
  for (ShotTerm& term : likelihood.intensities) {
    term.slope *= unit_multiplicity;
    term.hessian *= unit_multiplicity;
  }
  for (PanelTerm& term : likelihood.panels)
    term = {term.panel, unit_multiplicity * term.force, unit_multiplicity * term.torque};
}

std::vector<ShotTerm> intensity_terms(const diffraction::Likelihood& likelihood) {
  std::vector<ShotTerm> terms;
  for (std::size_t row = 0; row < likelihood.scale_gradient.size(); ++row) {
    const double hessian = likelihood.scale_hessian.empty() ? 0 : likelihood.scale_hessian[row];
    if (const double slope = likelihood.scale_gradient[row]; slope != 0) terms.push_back({row, slope, hessian});
  }
  return terms;
}

std::vector<PanelTerm> panel_terms(const diffraction::Likelihood& likelihood, const diffraction::Detector& detector) {
  const auto by = std::span(likelihood.derivatives).last(panel_parameters.size());
  std::vector<PanelTerm> terms;
  for (std::size_t p = 0; p < detector.panels.size(); ++p) {
    const diffraction::Panel& panel = detector.panels[p];
    const Vec3 force{by[0][p], by[1][p], by[2][p]}, about_own_axes{by[3][p], by[4][p], by[5][p]};
    if (force != Vec3{})
      terms.push_back({p, force, about_own_axes * panel_axes(panel.origin_mm, panel.fast_axis, panel.slow_axis)});
  }
  return terms;
}

/// The boxes' places go to each device once, and their pixels again only when a weight changes.
class SampledModel : public PixelModel {
 public:
  explicit SampledModel(const ModelledBoxes& boxes) {
    std::vector<diffraction::Shoebox> places(boxes.boxes().size());
    std::ranges::transform(boxes.boxes(), places.begin(), &Box::place);
    places_ = {boxes.shared().engine, std::move(places)};
    diffraction::validate(shot_at(boxes, boxes.model.start()));  // Later refusals are then about the values alone.
  }

  Array<double> image(const ModelledBoxes& boxes, const Values& values) const override {
    return boxes.shared().simulator.submit(shot_at(boxes, values)).get().image;
  }

  /// It is made by an item of its own, which several cores can share.
  Buffer<const double> add_image(Item& item, const ModelledBoxes& boxes, const Values& values) const override {
    return item.input(image(boxes, values), "sampled_image");
  }

  std::optional<ShotLikelihood> likelihood(const ModelledBoxes& boxes, const Values& values,
                                           Wanted wanted) const override {
    diffraction::Shot shot = shot_at(boxes, values);
    shot.observations = observations_;
    diffraction::Request request = boxes.model.request();
    request.scale_gradient = wanted.intensities;
    request.scale_hessian = wanted.hessians;
    if (wanted.panels) std::ranges::copy(panel_parameters, std::back_inserter(request.parameters));
    std::optional<diffraction::Likelihood> found;
    try {
      found = boxes.shared().simulator.submit(shot, request).get().likelihood;
    } catch (const InputError&) {
      return {};
    }
    if (!found) return {};
    ShotLikelihood likelihood{found->target, boxes.model.slopes_of(values, *found), intensity_terms(*found),
                              wanted.panels ? panel_terms(*found, boxes.detector()) : std::vector<PanelTerm>{}};
    to_unit_weight(likelihood);
    return likelihood;
  }

  /// A box whose weight is too small for any multiplicity gets 0, and is left out.
  void set_weights(const ModelledBoxes& boxes, std::span<double> weights) override {
    std::vector<int> multiplicities;
    for (double& weight : weights) {
      const double multiplicity = std::round(unit_multiplicity / weight);
      const bool counts = multiplicity <= diffraction::limits::pixels;
      multiplicities.push_back(counts ? static_cast<int>(multiplicity) : 0);
      weight = counts ? unit_multiplicity / multiplicity : 0;
    }
    if (multiplicities == multiplicities_) return;
    multiplicities_ = std::move(multiplicities);
    const Shoeboxes& shoeboxes = boxes.shoeboxes();
    std::vector<diffraction::Observation> pixels;
    pixels.reserve(shoeboxes.pixels.size());
    for (std::size_t i = 0; i < shoeboxes.boxes.size(); ++i) {
      for (const BoxPixel& pixel : shoeboxes.pixels_of(shoeboxes.boxes[i])) {
        const bool counts = pixel.is_trusted() && multiplicities_[i] > 0;
        pixels.push_back({counts ? pixel.observed : 0, pixel.background, counts, std::max(multiplicities_[i], 1)});
      }
    }
    observations_ = {boxes.shared().engine, pixels, shoeboxes.read_noise};
  }

 private:
  diffraction::Shot shot_at(const ModelledBoxes& boxes, const Values& values) const {
    diffraction::Shot shot{.detector = boxes.detector(), .structure_factors = boxes.shared().table, .pixels = places_};
    shot.detector.oversample = boxes.oversample();
    boxes.model.describe(values, shot);
    return shot;
  }

  diffraction::PixelSelection places_;
  diffraction::Observations observations_;
  std::vector<int> multiplicities_;
};

}  // namespace

std::unique_ptr<PixelModel> sampled_model(const ModelledBoxes& boxes) { return std::make_unique<SampledModel>(boxes); }

Mat3 panel_axes(Vec3 origin, Vec3 fast, Vec3 slow) {
  const Vec3 normal = unit(cross(fast, slow));
  return from_rows(fast, cross(normal, fast), dot(normal, origin) < 0 ? -normal : normal);
}

}  // namespace ewald::refine
