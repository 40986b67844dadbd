#include "runtime/refine/information.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/engine/host_task.hpp"

namespace ewald::refine {
namespace {

struct Inform {
  static constexpr char name[] = "refine.information";
  static constexpr double seconds = 3e-3;
};

BoxInformation information_of_box(const ModelledBoxes& boxes, std::size_t box, const GaussianSpot& spot) {
  const Shoeboxes& shoeboxes = boxes.shoeboxes();
  const std::span<const BoxPixel> pixels = shoeboxes.pixels_of(shoeboxes.boxes[box]);
  const double intensity = boxes.shared().intensities[shoeboxes.boxes[box].row];
  const double read_variance = shoeboxes.read_noise * shoeboxes.read_noise;
  std::array<Quadratic, 6> sums{};
  spot.each_pixel([&](int place, const Quadratic& moments) {
    if (!pixels[place].is_trusted()) return;
    const double precision = boxes.pixel_weight(shoeboxes.boxes[box], place) /
                             (pixels[place].background + read_variance + std::max(intensity * moments[0], 0.0));
    for (std::size_t i = 0; i < moments.size(); ++i) {
      for (std::size_t j = 0; j < moments.size(); ++j) sums[i][j] += precision * moments[i] * moments[j];
    }
  });
  const double weight = boxes.weights()[box], of_intensity = weight * sums[0][0];
  for (Quadratic& row : sums) {
    for (double& sum : row) sum *= weight * intensity * intensity;
  }
  return {box, spot, of_intensity, sums, {}};
}

Information::Shot sum_boxes(const ModelledBoxes& boxes, const Values& values,
                            const std::function<void(const BoxInformation&)>& visit) {
  const PeakModel peaks = boxes.model.peak_model(values);
  const std::array<PeakModel, value::count> slopes = boxes.model.peak_model_slopes(values);
  const Values& sigmas = boxes.model.sigmas();
  Information::Shot shot;
  for (std::size_t box = 0; box < boxes.boxes().size(); ++box) {
    const GaussianSpot spot = boxes.spot(peaks, box);
    BoxInformation own = information_of_box(boxes, box, spot);
    for (int i = 0; i < value::count; ++i) {
      if (sigmas[i] == 0) continue;
      own.changes[i] = spot.change_by(slopes[i]);
      const Quadratic weighted = own.weighted(own.changes[i]);
      for (int j = 0; j <= i; ++j) shot.own[i][j] += sum_of_products(weighted, own.changes[j]);
    }
    shot.photons += own.of_logarithm[0][0];
    if (visit) visit(own);
  }
  for (int i = 0; i < value::count; ++i) {
    for (int j = 0; j < i; ++j) shot.own[j][i] = shot.own[i][j];
    shot.own[i][i] += sigmas[i] > 0 ? 1 / (sigmas[i] * sigmas[i]) : 1;
  }
  return shot;
}

}  // namespace

double sum_of_products(const Quadratic& a, const Quadratic& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Quadratic BoxInformation::weighted(const Quadratic& change) const {
  Quadratic result;
  std::ranges::transform(of_logarithm, result.begin(),
                         [&](const Quadratic& row) { return sum_of_products(row, change); });
  return result;
}

Information::Shot information_of(const ModelledBoxes& boxes, const Values& values,
                                 const std::function<void(const BoxInformation&)>& visit) {
  return run_on_host<Inform>(boxes.shared().engine, [&] { return sum_boxes(boxes, values, visit); }).get();
}

}  // namespace ewald::refine
