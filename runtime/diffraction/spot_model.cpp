#include "runtime/diffraction/spot_model.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/diffraction/plan.hpp"
#include "runtime/model/principal_axes.hpp"

namespace ewald::diffraction {
namespace {

constexpr double gauss_precision = 4 / 0.63;  // A "gauss" peak has this inverse variance in N δ.

double inverse_root(double x) { return 1 / std::sqrt(x); }

void set_domains(const model::SpotModel& spots, const model::Crystal& given, Crystal& crystal) {
  const Mat3 in_indices = given.axes * spots.domain_covariance * transposed(given.axes);
  const Mat3 cells = model::map_eigenvalues(gauss_precision * in_indices, inverse_root);
  crystal.shape = Shape::gauss;
  crystal.ncells = {cells.row[0].x, cells.row[1].y, cells.row[2].z};
  crystal.ncells_def = {cells.row[0].y, cells.row[1].z, cells.row[0].z};
  crystal.ncells_prefactor = false;
  crystal.scale = spots.scale / std::sqrt(determinant(round_peak_precision * in_indices));
}

/// Evenly spaced, and so close that they shift the narrowest peak by about its σ even at a right angle to the beam.
std::vector<model::SpotModel::Line> gaussian_spectrum(const model::SpotModel& spots, double wavelength) {
  constexpr double reach = 4, max_lines_each_way = 50;
  const double narrowest = std::sqrt(model::principal_axes(spots.domain_covariance).values.x);
  const double needed = reach * std::max(1.0, spots.bandwidth / wavelength / narrowest);
  const int each_way = static_cast<int>(std::min(std::ceil(needed), max_lines_each_way));
  std::vector<model::SpotModel::Line> lines;
  for (int i = -each_way; i <= each_way; ++i) {
    const double deviate = reach * i / each_way;
    lines.push_back({1 + spots.bandwidth * deviate, std::exp(-deviate * deviate / 2)});
  }
  return lines;
}

}  // namespace

void apply_spot_model(const model::Experiment& experiment, const model::SpotModel& spots, Shot& shot) {
  const bool is_sampled = !spots.lines.empty();
  const double wavelength = experiment.beam.wavelength;
  shot.detector = layered_detector(*experiment.detector, is_sampled ? spots.sensor_layers : 1);
  shot.detector.oversample = spots.oversample;
  shot.beam.fluence_per_um2 = 1;
  shot.beam.divergence_mrad = spots.divergence_mrad;
  shot.beam.sources.clear();
  for (const model::SpotModel::Line& line : is_sampled ? spots.lines : gaussian_spectrum(spots, wavelength))
    shot.beam.sources.push_back({.wavelength = line.wavelength * wavelength, .weight = line.weight});
  set_domains(spots, experiment.crystal.value(), shot.crystal);

  const double spread_deg = std::sqrt(dot(spots.mosaic_covariance, Mat3{})) / degree;
  if (!(spread_deg > 0)) return;
  if (!is_sampled) shot.mosaic = mosaic_of_covariance(shot, spots.mosaic_covariance);
  if (is_sampled && spots.mosaic_blocks > 0)
    shot.mosaic = {spread_deg * Vec3{1, 1, 1}, generated_blocks(spots.mosaic_blocks)};
}

}  // namespace ewald::diffraction
