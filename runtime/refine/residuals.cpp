#include "runtime/refine/residuals.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/model/median.hpp"

namespace ewald::refine {
namespace {

/// Added to a pixel's variance in the profile's χ², where single photons on an empty background would else look grave.
constexpr double variance_floor = 1;
/// Noise alone passes this reduced χ² in under one of a thousand boxes of 49 pixels.
constexpr double max_noise_chi2 = 1.8;
constexpr double outlier_deviate = 4;
/// Intensities of spots that are weaker than this tell too little about the model's relative error.
constexpr double min_z_for_model_error = 5;
constexpr std::size_t min_boxes_for_model_error = 8;
constexpr double min_model_error = 0.02;  // A few very strong spots may not show it, and would then decide alone.
constexpr double model_error_share_for_spots = 0.2;

/// The verdict rests on this share of the boxes, the strongest.
constexpr double judged_share = 0.1;
constexpr std::size_t min_judged_boxes = 5;
/// A fit is poor if their medians pass both numbers of a pair: then the spots have another shape or place, or they
/// differ less but far beyond doubt. Real spots that fit leave a third, since no real profile is a Gaussian.
constexpr double chi2_of_other_shape = 2, profile_misfit_of_other_shape = 0.42;
constexpr double chi2_beyond_doubt = 10, misfit_beyond_doubt = 0.15;

double squared(double x) { return x * x; }

BoxResidual residual_of(std::span<const BoxPixel> pixels, const double* image, double read_variance) {
  BoxResidual sums;
  double projection = 0, norm = 0;
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    const BoxPixel& pixel = pixels[i];
    if (!pixel.is_trusted()) continue;
    const double signal = pixel.observed - pixel.background;
    const double variance = pixel.background + read_variance + std::max(image[i], 0.0);
    ++sums.pixels;
    sums.chi2 += squared(signal - image[i]) / variance;
    sums.target += std::log(2 * pi * variance) / 2;
    projection += signal * image[i] / variance;
    norm += squared(image[i]) / variance;
  }
  sums.target += sums.chi2 / 2;
  const double factor = std::isnormal(norm) ? projection / norm : 0;
  sums.modelled_z = std::sqrt(norm);
  sums.observed_z = factor * sums.modelled_z;

  double squares = 0, residual_squares = 0, profile_squares = 0, noise = 0;
  for (std::size_t i = 0; i < pixels.size(); ++i) {
    const BoxPixel& pixel = pixels[i];
    if (!pixel.is_trusted()) continue;
    const double signal = pixel.observed - pixel.background, fitted = factor * image[i];
    const double variance = pixel.background + read_variance + std::max(fitted, 0.0);
    sums.profile_chi2 += squared(signal - fitted) / (variance + variance_floor);
    squares += squared(signal);
    profile_squares += squared(signal - fitted);
    residual_squares += squared(signal - image[i]);
    noise += variance;
  }
  if (squares <= noise) return sums;
  sums.misfit = std::sqrt(std::max(residual_squares - noise, 0.0) / (squares - noise));
  sums.profile_misfit = std::sqrt(std::max(profile_squares - noise, 0.0) / (squares - noise));
  return sums;
}

/// How many times the variance of photon noise the pixels of this box show about its profile.
double profile_variance(const BoxResidual& box) {
  return std::max(1.0, box.profile_chi2 / (max_noise_chi2 * std::max(box.pixels, 1)));
}

/// Of its intensity, in those of photon noise. A spot that the model all but misses is as uncertain as it is bright. An
/// error in the rocking curve changes a partiality with the square of the excitation, so tails are less certain.
double intensity_variance(const BoxResidual& box, double model_error) {
  constexpr double max_squared_excitation = 16, error_for_squared_excitation = 0.25;
  const double in_tail =
      1 + squared(std::min(box.squared_excitation, max_squared_excitation) * error_for_squared_excitation);
  return profile_variance(box) + squared(model_error * std::max(box.modelled_z, box.observed_z / 2)) * in_tail;
}

/// The relative error of the modelled intensities, from the reference and the partialities. It is the least that
/// brings the mean of their clipped squared deviates down to what noise could give (Huber's second proposal).
double model_error_of(std::span<const BoxResidual> boxes) {
  constexpr double clip = 4, clipped_mean = 0.92, clipped_sigma = 1.1;  // Of a normal distribution's squares.
  constexpr double background_variance = 0.2;  // What the fitted background adds to that of a profile fit.
  constexpr int bisections = 30;
  std::vector<BoxResidual> strong;
  std::ranges::copy_if(boxes, std::back_inserter(strong),
                       [](const BoxResidual& box) { return box.modelled_z > min_z_for_model_error; });
  if (strong.size() < min_boxes_for_model_error) return 0;
  const auto count = static_cast<double>(strong.size());
  const double allowed = clipped_mean * (1 + background_variance) * count + 2 * clipped_sigma * std::sqrt(count);
  double low = 0, high = 1;
  for (int i = 0; i < bisections; ++i) {
    const double middle = (low + high) / 2;
    double sum = 0;
    for (const BoxResidual& box : strong)
      sum += std::min(squared(box.observed_z - box.modelled_z) / intensity_variance(box, middle), clip);
    (sum > allowed ? low : high) = middle;
  }
  return low;
}

}  // namespace

std::vector<BoxResidual> residuals_of(const Shoeboxes& shoeboxes, std::span<const double> image) {
  std::vector<BoxResidual> residuals;
  residuals.reserve(shoeboxes.boxes.size());
  for (const Box& box : shoeboxes.boxes)
    residuals.push_back(residual_of(shoeboxes.pixels_of(box), &image[box.first_pixel], squared(shoeboxes.read_noise)));
  return residuals;
}

std::vector<double> robust_weights(std::span<const BoxResidual> residuals, Purpose purpose) {
  const double model_error = std::max(model_error_of(residuals), min_model_error);
  const double share = purpose == Purpose::spots ? model_error_share_for_spots : 1;
  std::vector<double> weights;
  weights.reserve(residuals.size());
  for (const BoxResidual& box : residuals) {
    const double squared_deviate = squared(box.observed_z - box.modelled_z) / intensity_variance(box, model_error);
    const double as_outlier = std::max(1.0, squared_deviate / squared(outlier_deviate));
    weights.push_back(1 / (intensity_variance(box, share * model_error) * as_outlier));
  }
  return weights;
}

std::vector<float> share_weights_with_pixels(const Shoeboxes& shoeboxes, std::span<const double> image,
                                             double profile_error, std::span<double> box_weights) {
  // A hot pixel pulls with its count, and its box's weight falls with the square. Above ½ the pull still dies away.
  constexpr double power_of_box_weights = 0.7;
  for (double& weight : box_weights) weight = std::pow(weight, power_of_box_weights);
  std::vector<float> weights(image.size());
  for (std::size_t i = 0; i < image.size(); ++i) {
    const double variance = shoeboxes.pixels[i].background + variance_floor + image[i];
    weights[i] = static_cast<float>(variance / (variance + squared(profile_error * image[i])));
  }
  return weights;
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
