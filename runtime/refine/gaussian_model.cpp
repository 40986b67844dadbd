#include <algorithm>
#include <cmath>
#include <map>

#include "runtime/engine/host_task.hpp"
#include "runtime/refine/modelled_boxes.hpp"

namespace ewald::refine {
namespace {

struct Spots {
  static constexpr char name[] = "refine.spots";
  static constexpr double seconds = 1e-3;
};

struct BoxLikelihood {
  double target = 0;    // Not finite if a pixel has no variance.
  Quadratic moments{};  // For an intensity of 1, times the target's slope by each pixel's photons.
  double hessian = 0;   // Fisher's, by the intensity.
};

/// Poisson's, relative to an empty box. Read noise counts as so many more photons, observed and expected, which gives
/// each pixel its variance and leaves the estimates unbiased (Snyder's shifted Poisson model).
BoxLikelihood likelihood_of(const ModelledBoxes& boxes, const Box& box, const GaussianSpot& spot) {
  const std::span<const BoxPixel> pixels = boxes.shoeboxes().pixels_of(box);
  const double intensity = boxes.shared().intensities[box.row],
               read_variance = std::pow(boxes.shoeboxes().read_noise, 2);
  BoxLikelihood sums;
  spot.each_pixel([&](int place, const Quadratic& moments) {
    const BoxPixel& pixel = pixels[place];
    if (!pixel.is_trusted()) return;
    const double photons = intensity * moments[0], observed = pixel.observed + read_variance;
    const double empty = pixel.background + read_variance, precision = 1 / (empty + photons);
    const double weight = boxes.pixel_weight(box, place), slope = weight * (1 - observed * precision);
    sums.target += weight * (photons + observed * std::log(empty * precision));
    sums.hessian += weight * moments[0] * moments[0] * precision;
    for (std::size_t i = 0; i < moments.size(); ++i) sums.moments[i] += slope * moments[i];
  });
  return sums;
}

/// Adds up the terms of one row.
std::vector<ShotTerm> by_rising_row(std::vector<ShotTerm> terms) {
  std::ranges::stable_sort(terms, {}, &ShotTerm::row);
  std::vector<ShotTerm> sums;
  for (const ShotTerm& term : terms) {
    if (sums.empty() || sums.back().row != term.row) sums.push_back({term.row, 0, 0});
    sums.back().slope += term.slope;
    sums.back().hessian += term.hessian;
  }
  return sums;
}

std::optional<ShotLikelihood> sum_boxes(const ModelledBoxes& boxes, const Values& values, Wanted wanted) {
  const Shoeboxes& shoeboxes = boxes.shoeboxes();
  const PeakModel peaks = boxes.model.peak_model(values);
  ShotLikelihood total;
  PeakModel slopes;
  std::map<std::size_t, PanelTerm> panels;
  for (std::size_t i = 0; i < shoeboxes.boxes.size(); ++i) {
    const Box& box = shoeboxes.boxes[i];
    const GaussianSpot spot = boxes.spot(peaks, i);
    const double intensity = boxes.shared().intensities[box.row], weight = boxes.weights()[i];
    BoxLikelihood own = likelihood_of(boxes, box, spot);
    total.target += weight * own.target;
    if (wanted.intensities)
      total.intensities.push_back({static_cast<std::size_t>(box.row), weight * own.moments[0], weight * own.hessian});
    for (double& moment : own.moments) moment *= weight * intensity;
    const Vec3 by_q = spot.add_slopes(own.moments, slopes);
    if (!wanted.panels) continue;

    const auto panel = static_cast<std::size_t>(box.place.panel);
    const PixelRay ray = boxes.ray(i);
    const Vec3 force = ray.bend(by_q), arm = ray.end - boxes.detector().panels[panel].pivot_mm.value_or(Vec3{});
    PanelTerm& term = panels[panel];
    term = {panel, term.force + force, term.torque + degree * cross(arm, force)};
  }
  if (!std::isfinite(total.target)) return {};
  std::ranges::transform(boxes.model.peak_model_slopes(values), total.slopes.begin(),
                         [&](const PeakModel& change) { return dot(change, slopes); });
  total.intensities = by_rising_row(std::move(total.intensities));
  for (const auto& entry : panels) total.panels.push_back(entry.second);
  return total;
}

std::vector<double> draw_boxes(const ModelledBoxes& boxes, const Values& values) {
  const PeakModel peaks = boxes.model.peak_model(values);
  std::vector<double> image(boxes.shoeboxes().pixels.size());
  for (std::size_t i = 0; i < boxes.boxes().size(); ++i) {
    const Box& box = boxes.boxes()[i];
    const double intensity = boxes.shared().intensities[box.row];
    boxes.spot(peaks, i).each_pixel(
        [&](int place, const Quadratic& moments) { image[box.first_pixel + place] = intensity * moments[0]; });
  }
  return image;
}

class GaussianModel : public PixelModel {
 public:
  std::vector<double> image(const ModelledBoxes& boxes, const Values& values) const override {
    return run_on_host<Spots>(boxes.shared().engine, [&] { return draw_boxes(boxes, values); }).get();
  }

  std::optional<ShotLikelihood> likelihood(const ModelledBoxes& boxes, const Values& values,
                                           Wanted wanted) const override {
    return run_on_host<Spots>(boxes.shared().engine, [&] { return sum_boxes(boxes, values, wanted); }).get();
  }

  void set_weights(const ModelledBoxes& /*boxes*/, std::span<double> /*weights*/) override {}
};

}  // namespace

std::unique_ptr<PixelModel> gaussian_model() { return std::make_unique<GaussianModel>(); }

}  // namespace ewald::refine
