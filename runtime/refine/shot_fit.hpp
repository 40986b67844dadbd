// What a refinement says about one shot.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "codelets/core/linear.hpp"

namespace ewald::refine {

/// Where each of a shot's parameters lies among its Values.
namespace value {
inline constexpr int scale = 0;   // Its logarithm.
inline constexpr int misset = 1;  // Three angles in degrees.
inline constexpr int cell = 4;    // From the starting cell: three logarithms of ratios, and three angles in radians.
inline constexpr int domain = 10, mosaic = 11, bandwidth = 12;  // Logarithms, like all up to the B factor.
inline constexpr int divergence = 13;                           // Two.
inline constexpr int domain_shape = 15, mosaic_shape = 20;      // Five each, of a symmetric matrix without a trace.
inline constexpr int b_factor = 25;
inline constexpr int count = 26;
}  // namespace value
using Values = std::array<double, value::count>;

/// The first five leave a model that is better than the start.
enum class Verdict : std::uint8_t {
  converged,
  unfinished,
  stuck,
  strayed,
  poor_fit,
  no_signal,
  too_few_boxes,
  damaged
};
std::string_view name_of(Verdict verdict);
std::string_view explanation_of(Verdict verdict);

/// Of the shoeboxes that both the start and the result predict. NaN where there is nothing to measure.
struct Assessment {
  double target = NAN;       // The negative log-likelihood of the shoeboxes in the fit.
  double free_target = NAN;  // That of those left out.
  double chi2 = NAN, free_chi2 = NAN;
  /// The median distance in pixels between observed and modelled centroids, of the strong shoeboxes.
  double centroid_distance = NAN, free_centroid_distance = NAN;
};

/// What follows from a shot's values.
struct CrystalFit {
  Mat3 axes;  // As in model::Crystal.
  /// Photons per µm² times the crystal's unit cells, if the reference is on the absolute scale.
  double scale = 0;
  double domain_size = 0;        // The geometric mean over its principal axes.
  double mosaic_spread_deg = 0;  // The r.m.s. angle of a block.
  double bandwidth = 0;
  double turn_deg = 0;  // From the starting orientation.
  /// As in model::SpotModel.
  double b_factor = 0;
  Mat3 domain_covariance = zero_matrix, mosaic_covariance = zero_matrix;
  std::array<double, 2> divergence_mrad{};
};

struct ShotFit {
  Verdict verdict = Verdict::damaged;
  int evaluations = 0;
  int boxes = 0, pixels = 0;  // In the fit.
  int free_boxes = 0, free_pixels = 0, strong_boxes = 0;
  int oversample = 0;  // Of the sampled model.
  bool is_reindexed = false;
  double read_noise = 0;
  double correlation = NAN;  // Of the roots of observed and expected photons, box by box.
  double target = NAN;       // The negative log-likelihood of all boxes in the fit.
  double chi2 = NAN;         // Reduced, over all trusted pixels of the fit.
  double misfit = NAN;       // As in FitQuality.

  Values values{};
  CrystalFit crystal;
  Assessment before;  // Of the starting model, with its scale alone fitted.
  Assessment after;

  bool has_model() const { return verdict <= Verdict::poor_fit; }

  /// A fixed number of doubles, for messages and checkpoints.
  std::vector<double> numbers() const;
  /// Throws InputError for numbers that no fit has.
  static ShotFit of_numbers(std::span<const double> numbers);
};

}  // namespace ewald::refine
