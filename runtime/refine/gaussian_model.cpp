#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/refine/modelled_boxes.hpp"

namespace ewald::refine {
namespace {

/// By rising row, with the boxes of one row added up.
std::vector<ShotTerm> intensity_terms(const ModelledBoxes& boxes, std::span<const BoxSlopes> slopes) {
  std::vector<ShotTerm> terms;
  for (std::size_t i = 0; i < slopes.size(); ++i)
    terms.push_back({static_cast<std::size_t>(boxes.boxes()[i].row), slopes[i].by_intensity, slopes[i].hessian});
  std::ranges::stable_sort(terms, {}, &ShotTerm::row);
  std::vector<ShotTerm> sums;
  for (const ShotTerm& term : terms) {
    if (sums.empty() || sums.back().row != term.row) sums.push_back({term.row, 0, 0});
    sums.back().slope += term.slope;
    sums.back().hessian += term.hessian;
  }
  return sums;
}

std::vector<PanelTerm> panel_terms(const ModelledBoxes& boxes, std::span<const BoxSlopes> slopes) {
  std::map<std::size_t, PanelTerm> by_panel;
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    const auto panel = static_cast<std::size_t>(boxes.boxes()[i].place.panel);
    const PixelRay ray = boxes.ray(i);
    const Vec3 force = ray.bend(slopes[i].by_q);
    const Vec3 arm = ray.end - boxes.detector().panels[panel].pivot_mm.value_or(Vec3{});
    PanelTerm& term = by_panel[panel];
    term = {panel, term.force + force, term.torque + degree * cross(arm, force)};
  }
  std::vector<PanelTerm> terms;
  terms.reserve(by_panel.size());
  for (const auto& entry : by_panel) terms.push_back(entry.second);
  return terms;
}

class GaussianModel : public PixelModel {
 public:
  Array<double> image(const ModelledBoxes& boxes, const Values& values) const override {
    Item item(boxes.shared().engine);
    Array<double> image = item.engine().array<double>(boxes.shoeboxes().pixels.size());
    boxes.submit<SpotImage>(item, values, item.output(image, "image"));
    item.finish().get();
    return image;
  }

  Buffer<const double> add_image(Item& item, const ModelledBoxes& boxes, const Values& values) const override {
    const Buffer<double> image = item.engine().temporary<double>(boxes.shoeboxes().pixels.size(), "image");
    boxes.submit<SpotImage>(item, values, image);
    return image;
  }

  std::optional<ShotLikelihood> likelihood(const ModelledBoxes& boxes, const Values& values,
                                           Wanted wanted) const override {
    Engine& engine = boxes.shared().engine;
    const Array<SpotVector> total = engine.array<SpotVector>(1);
    const auto of_boxes = engine.array<BoxSlopes>(wanted.intensities || wanted.panels ? boxes.boxes().size() : 0);
    Item item(engine);
    boxes.submit<SpotLikelihood>(item, values, item.output(total, "likelihood"), item.output(of_boxes, "likelihood"));
    Future<void> summed = item.finish();
    const SpotJacobian jacobian = boxes.model.spot_jacobian(values);
    summed.get();

    ShotLikelihood found{total[0][SpotLikelihood::target], jacobian.by_values(total[0])};
    if (!std::isfinite(found.target)) return {};
    if (wanted.intensities) found.intensities = intensity_terms(boxes, of_boxes.span());
    if (wanted.panels) found.panels = panel_terms(boxes, of_boxes.span());
    return found;
  }

  void set_weights(const ModelledBoxes& /*boxes*/, std::span<double> /*weights*/) override {}
};

}  // namespace

std::unique_ptr<PixelModel> gaussian_model() { return std::make_unique<GaussianModel>(); }

}  // namespace ewald::refine
