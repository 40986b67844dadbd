#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/plan.hpp"
#include "runtime/model/principal_axes.hpp"

namespace ewald::diffraction {
namespace {

/// Whether the Ewald sphere and a mosaic block's path are flat over a spot, and a peak ends before the next begins.
/// A partial 4 σ from the sphere is then right to about 1 %.
bool has_small_spots(const Shot& shot, double spread_deg) {
  constexpr double max_spread_deg = 1;
  constexpr double max_peak_sigma = 2.5e-3;  // In radians of the scattered ray.
  constexpr double max_sigma_in_indices = 0.15;
  const PeakShapes shapes = peak_shapes(shot, false);
  const double lowest = model::principal_axes(transposed(shapes.bragg) * shapes.bragg).values.x;
  const double sigma = 1 / std::sqrt(2 * std::numbers::ln2 * lowest);
  const Mat3 in_indices = shapes.to_index * inverse(shapes.bragg);
  const auto is_separate = [](Vec3 row) {
    return length(row) / std::sqrt(2 * std::numbers::ln2) < max_sigma_in_indices;
  };
  return spread_deg <= max_spread_deg && sigma * shot.beam.mean_wavelength() < max_peak_sigma &&
         std::ranges::all_of(in_indices.row, is_separate);
}

}  // namespace

Mosaic mosaic_of_covariance(const Shot& shot, const Mat3& covariance) {
  constexpr int min_blocks = 16;
  constexpr double plastic_number = 1.324717957244746;  // Its inverse powers make a sequence of low discrepancy.
  const model::PrincipalAxes own = model::principal_axes(covariance);
  const int count = std::max(min_blocks, mosaic_blocks_for(shot, std::sqrt(3 * own.values.z) / degree));
  std::vector<double> quantiles;  // Of the normal distribution.
  for (const MosaicBlock& block : generated_blocks(count)) quantiles.push_back(block.deviate);
  std::ranges::sort(quantiles);

  std::vector<Vec3> deviates;
  Mat3 moments = zero_matrix;
  for (int j = 0; j < count / 2; ++j) {
    const auto scrambled = [&](double step) {
      return quantiles[static_cast<std::size_t>(std::fmod(0.5 + j * step, 1.0) * count)];
    };
    deviates.push_back({scrambled(std::pow(plastic_number, -2)), scrambled(1 / plastic_number), quantiles[j]});
    moments = moments + (2.0 / count) * outer(deviates.back(), deviates.back());
  }
  const Mat3 to_turn = model::map_eigenvalues(covariance, [](double x) { return std::sqrt(std::max(x, 0.0)); }) *
                       transposed(own.axes) *
                       model::map_eigenvalues(moments, [](double x) { return 1 / std::sqrt(x); });
  const double spread = std::sqrt(dot(covariance, Mat3{}));
  Mosaic mosaic{spread / degree * Vec3{1, 1, 1}, {}, true};
  for (const Vec3& deviate : deviates) {
    const Vec3 turn = to_turn * deviate;
    for (const double sign : {1, -1}) mosaic.blocks.push_back({unit(turn), sign * length(turn) / spread});
  }
  return mosaic;
}

Mosaic gaussian_mosaic(const Shot& shot, Vec3 spread_deg) {
  check("mosaic.spread_deg", spread_deg, Rule::positive);
  const double widest = std::max({spread_deg.x, spread_deg.y, spread_deg.z});
  Mosaic mosaic = mosaic_of_covariance(shot, std::pow(widest * degree, 2) / 3 * Mat3{});
  mosaic.spread_deg = spread_deg;
  mosaic.is_continuous = shot.crystal.shape != Shape::square && has_small_spots(shot, widest);
  return mosaic;
}

}  // namespace ewald::diffraction
