#include "runtime/refine/residuals.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/model/median.hpp"

namespace ewald::refine {
namespace {

/// Noise alone passes this reduced χ² in under one of a thousand boxes of 49 pixels.
constexpr double max_noise_chi2 = 1.8;
constexpr double outlier_deviate = 4;
/// Only spots above this I/σ are used to estimate the model's relative error.
constexpr double min_z_for_model_error = 5;
constexpr std::size_t min_boxes_for_model_error = 8;
constexpr double min_model_error = 0.02;  // Without a least error, a few very strong spots would rule the fit.
constexpr double model_error_share_for_spots = 0.2;

/// The verdict rests on this share of the boxes, the strongest.
constexpr double judged_share = 0.1;
constexpr std::size_t min_judged_boxes = 5;
/// A fit is poor if their medians pass both numbers of a pair. The first pair finds another shape or place, and the
/// second smaller differences in very strong spots. Real spots that fit have a misfit of about a third.
constexpr double chi2_of_other_shape = 2, profile_misfit_of_other_shape = 0.42;
constexpr double chi2_beyond_doubt = 10, misfit_beyond_doubt = 0.15;

double squared(double x) { return x * x; }

struct WeighedBox : BoxResidual {
  double squared_excitation;
};

/// How many times the variance of photon noise the pixels of this box show about its profile.
double profile_variance(const BoxResidual& box) {
  return std::max(1.0, box.profile_chi2 / (max_noise_chi2 * std::max(box.pixels, 1.0)));
}

/// The variance of its intensity, over that from photon noise. If the model is far too weak, the observed photons set
/// the model's error. A wrong rocking width changes a partiality with the square of the excitation, so tails get more.
double intensity_variance(const WeighedBox& box, double model_error) {
  constexpr double max_squared_excitation = 16, error_for_squared_excitation = 0.25;
  const double in_tail =
      1 + squared(std::min(box.squared_excitation, max_squared_excitation) * error_for_squared_excitation);
  return profile_variance(box) + squared(model_error * std::max(box.modelled_z, box.observed_z / 2)) * in_tail;
}

/// The relative error of the modelled intensities, from the reference and the partialities. It is the least that
/// brings the mean of their clipped squared deviates down to what noise could give (Huber's second proposal).
double model_error_of(std::span<const WeighedBox> boxes) {
  constexpr double clip = 4, clipped_mean = 0.92, clipped_sigma = 1.1;  // Of a normal distribution's squares.
  constexpr double background_variance = 0.2;  // What the fitted background adds to that of a profile fit.
  constexpr int bisections = 30;
  std::vector<WeighedBox> strong;
  std::ranges::copy_if(boxes, std::back_inserter(strong),
                       [](const BoxResidual& box) { return box.modelled_z > min_z_for_model_error; });
  if (strong.size() < min_boxes_for_model_error) return 0;
  const auto count = static_cast<double>(strong.size());
  const double allowed = clipped_mean * (1 + background_variance) * count + 2 * clipped_sigma * std::sqrt(count);
  double low = 0, high = 1;
  for (int i = 0; i < bisections; ++i) {
    const double middle = (low + high) / 2;
    double sum = 0;
    for (const WeighedBox& box : strong)
      sum += std::min(squared(box.observed_z - box.modelled_z) / intensity_variance(box, middle), clip);
    if (sum > allowed) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace

std::vector<double> robust_weights(std::span<const BoxResidual> residuals, std::span<const double> squared_excitations,
                                   Purpose purpose) {
  std::vector<WeighedBox> boxes(residuals.size());
  for (std::size_t i = 0; i < boxes.size(); ++i) boxes[i] = {residuals[i], squared_excitations[i]};
  const double model_error = std::max(model_error_of(boxes), min_model_error);
  const double share = purpose == Purpose::spots ? model_error_share_for_spots : 1;
  std::vector<double> weights;
  weights.reserve(residuals.size());
  for (const WeighedBox& box : boxes) {
    const double squared_deviate = squared(box.observed_z - box.modelled_z) / intensity_variance(box, model_error);
    const double as_outlier = std::max(1.0, squared_deviate / squared(outlier_deviate));
    weights.push_back(1 / (intensity_variance(box, share * model_error) * as_outlier));
  }
  return weights;
}

void soften_for_pixel_weights(std::span<double> box_weights) {
  // A hot pixel's slope grows with its count, and its box's weight falls with the square of that. So any power above ½
  // still takes its influence to zero.
  constexpr double power = 0.7;
  for (double& weight : box_weights) weight = std::pow(weight, power);
}

FitQuality quality_of(std::span<const BoxResidual> residuals) {
  if (residuals.empty()) return {};
  double target = 0, chi2 = 0, pixels = 0;
  for (const BoxResidual& box : residuals) {
    target += box.target;
    chi2 += box.chi2;
    pixels += box.pixels;
  }

  std::vector<BoxResidual> strongest(residuals.begin(), residuals.end());
  std::ranges::stable_sort(strongest, std::greater(), &BoxResidual::modelled_z);
  const auto share = static_cast<std::size_t>(judged_share * static_cast<double>(residuals.size()));
  strongest.resize(std::min(std::max(share, min_judged_boxes), residuals.size()));
  const auto median = [&](const auto& of_box) {
    std::vector<double> values(strongest.size());
    std::ranges::transform(strongest, values.begin(), of_box);
    return model::median_of(std::move(values));
  };
  const double strong_chi2 = median([](const BoxResidual& box) { return box.chi2 / box.pixels; });
  const double profile_misfit = median(&BoxResidual::profile_misfit);
  const bool has_other_shape = strong_chi2 > chi2_of_other_shape && profile_misfit > profile_misfit_of_other_shape;
  const bool differs = strong_chi2 > chi2_beyond_doubt && median(&BoxResidual::misfit) > misfit_beyond_doubt;
  return {target, chi2 / pixels, profile_misfit, has_other_shape || differs};
}

}  // namespace ewald::refine
