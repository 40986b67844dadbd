#include "runtime/refine/shot_model.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "runtime/model/principal_axes.hpp"
#include "runtime/refine/refine.hpp"

namespace ewald::refine {
namespace {

using diffraction::Parameter;
using Cell = std::array<double, 6>;

constexpr double usual_domain_size = 500, usual_mosaic_spread = 0.05, usual_bandwidth = 5e-4;
constexpr double min_start_of_mosaic = 0.02;  // Below it the likelihood hardly has a slope.
constexpr double min_start_of_domain = 30, max_start_of_domain = 1e5, max_start_of_mosaic = 3;
constexpr double min_domain_size = 20, max_mosaic_spread = 5, max_bandwidth = 0.1;
constexpr double max_log_anisotropy = 5;
constexpr double milliradian = 1e-3;

/// The derivatives of a request. The first nine are in the order of the Values.
constexpr std::array parameters{
    Parameter::misset_x,   Parameter::misset_y, Parameter::misset_z,          Parameter::cell_a,
    Parameter::cell_b,     Parameter::cell_c,   Parameter::cell_alpha,        Parameter::cell_beta,
    Parameter::cell_gamma, Parameter::ncells,   Parameter::wavelength_offset, Parameter::wavelength_scale};
constexpr int by_misset = 0, by_cell = 3, by_cells_across = 9, by_offset = 10, by_stretch = 11, by_mosaic = 12;

/// Orthonormal, so that one restraint on all five prefers no direction.
constexpr double root_half = 1 / std::numbers::sqrt2, root_sixth = root_half / std::numbers::sqrt3;
constexpr std::array shape_basis{
    root_half * from_rows({1, 0, 0}, {0, -1, 0}, {}), root_sixth* from_rows({1, 0, 0}, {0, 1, 0}, {0, 0, -2}),
    root_half* from_rows({0, 1, 0}, {1, 0, 0}, {}), root_half* from_rows({}, {0, 0, 1}, {0, 1, 0}),
    root_half* from_rows({0, 0, 1}, {}, {1, 0, 0})};

Cell entries_of(const model::UnitCell& cell) { return {cell.a, cell.b, cell.c, cell.alpha, cell.beta, cell.gamma}; }
model::UnitCell cell_of(const Cell& e) { return {e[0], e[1], e[2], e[3], e[4], e[5]}; }
double changed(int entry, double from, double by) { return entry < 3 ? from * std::exp(by) : from + by / degree; }
double change(int entry, double from, double to) { return entry < 3 ? std::log(to / from) : (to - from) * degree; }
Vec3 misset_of(const Values& v) { return {v[value::misset], v[value::misset + 1], v[value::misset + 2]}; }
double spread_deg_of(const Mat3& mosaic_covariance) { return std::sqrt(dot(mosaic_covariance, Mat3{})) / degree; }

/// A covariance with the determinant 1, from the five values of a shape.
Mat3 anisotropy(const Values& values, int first) {
  Mat3 logarithm = zero_matrix;
  for (int i = 0; i < std::ssize(shape_basis); ++i) logarithm = logarithm + values[first + i] * shape_basis[i];
  return model::map_eigenvalues(logarithm, [](double log_sigma) { return std::exp(2 * log_sigma); });
}

/// The reverse, for any positive definite covariance. Returns the geometric mean of its standard deviations.
double set_anisotropy(Values& values, int first, const Mat3& covariance) {
  const Mat3 logarithm = model::map_eigenvalues(covariance, [](double variance) { return std::log(variance) / 2; });
  for (int i = 0; i < std::ssize(shape_basis); ++i)
    values[first + i] = std::clamp(dot(logarithm, shape_basis[i]), -max_log_anisotropy, max_log_anisotropy);
  return std::exp(dot(logarithm, Mat3{}) / 3);
}

Mat3 domain_covariance(const Values& values) {
  return std::exp(-2 * values[value::domain]) / diffraction::round_peak_precision *
         anisotropy(values, value::domain_shape);
}

struct Spectrum {
  std::vector<diffraction::Source> lines;  // Their wavelengths are deviations from the mean, in widths.
  double width;                            // Relative, r.m.s.
};

Spectrum spectrum_of(const Settings& settings) {
  std::vector<diffraction::Source> lines = settings.spectrum;
  const int count = settings.line_count();
  const double reach = std::min(3.0, std::sqrt(count));  // In standard deviations.
  for (int i = 0; i < count && settings.spectrum.empty(); ++i) {
    const double deviate = reach * (2 * (i + 0.5) / count - 1);
    lines.push_back({.wavelength = 1 + 0.01 * deviate, .weight = std::exp(-deviate * deviate / 2)});
  }
  double weights = 0, mean = 0, variance = 0;
  for (const diffraction::Source& line : lines) weights += line.weight;
  for (const diffraction::Source& line : lines) mean += line.weight * line.wavelength / weights;
  for (const diffraction::Source& line : lines) variance += line.weight * std::pow(line.wavelength / mean - 1, 2);
  const double width = std::sqrt(variance / weights);
  if (width < 1e-12) return {{{.wavelength = 0}}, 0};
  for (diffraction::Source& line : lines)
    line = {.wavelength = (line.wavelength / mean - 1) / width, .weight = line.weight};
  return {lines, width};
}

}  // namespace

Values SpotJacobian::by_values(const SpotVector& slopes) const {
  Values result;
  std::ranges::transform(changes, result.begin(), [&](const SpotVector& change) {
    return std::inner_product(change.begin(), change.begin() + spot_input::q, slopes.begin(), 0.0);
  });
  return result;
}

ShotModel::ShotModel(const model::Beam& beam, const model::Crystal& crystal, const Settings& settings,
                     const std::optional<model::SpotModel>& earlier)
    : settings_(&settings), beam_(beam), space_group_(crystal.space_group), crystal_(diffraction::crystal_of(crystal)) {
  if (!(determinant(crystal.axes) > 0)) throw InputError("its crystal's axes are left-handed");
  space_group_.require_compatible(crystal.cell());
  const model::UnitCell exact = space_group_.symmetrized(crystal.cell());
  crystal_.unit_cell = entries_of(exact);
  crystal_.shape = diffraction::Shape::gauss_star;
  crystal_.ncells_prefactor = false;
  cell_edge_ = std::cbrt(determinant(exact.axes()));
  if (settings.block_count() > 0) blocks_ = diffraction::generated_blocks(settings.block_count());

  sigmas_[value::scale] = settings.restraints[Part::scale];
  std::fill_n(&sigmas_[value::misset], 3, settings.restraints[Part::orientation]);
  start_widths(crystal);
  start_spectrum(earlier);
  if (!settings.is_sampled()) start_gaussian_model(earlier);
  std::copy_n(start_.begin(), value::domain_shape, centres_.begin());
  centres_[value::b_factor] = start_[value::b_factor];
  tie_cell();
}

void ShotModel::start_widths(const model::Crystal& crystal) {
  const Restraints& restraints = settings_->restraints;
  const model::Mosaic own = crystal.mosaic.value_or(model::Mosaic::of_spread(usual_domain_size, usual_mosaic_spread));
  const double min_mosaic = restraints[Part::mosaic] > 0 ? min_start_of_mosaic : 1e-6;
  start_[value::domain] = std::log(
      settings_->domain_size.value_or(std::clamp(own.domain_size(), min_start_of_domain, max_start_of_domain)));
  start_[value::mosaic] =
      std::log(settings_->mosaic_spread_deg.value_or(std::clamp(own.spread_deg(), min_mosaic, max_start_of_mosaic)));
  sigmas_[value::domain] = restraints[Part::domain];
  sigmas_[value::mosaic] = blocks_.empty() ? 0 : restraints[Part::mosaic];
}

void ShotModel::start_spectrum(const std::optional<model::SpotModel>& earlier) {
  const Spectrum spectrum = spectrum_of(*settings_);
  const bool is_measured = !settings_->spectrum.empty(), has_width = spectrum.width > 0;
  const double own = earlier && earlier->bandwidth > 0 ? earlier->bandwidth : usual_bandwidth;
  lines_ = spectrum.lines;
  start_[value::bandwidth] = std::log(is_measured && has_width ? spectrum.width : settings_->bandwidth.value_or(own));
  sigmas_[value::bandwidth] = has_width && !is_measured ? settings_->restraints[Part::bandwidth] : 0;
}

void ShotModel::start_gaussian_model(const std::optional<model::SpotModel>& earlier) {
  const Restraints& restraints = settings_->restraints;
  const model::SpotModel own = earlier.value_or(model::SpotModel{});
  const auto is_definite = [](const Mat3& covariance) { return model::principal_axes(covariance).values.x > 0; };
  if (!settings_->domain_size && is_definite(own.domain_covariance))
    set_anisotropy(start_, value::domain_shape, own.domain_covariance);
  if (!settings_->mosaic_spread_deg && is_definite(own.mosaic_covariance)) {
    set_anisotropy(start_, value::mosaic_shape, own.mosaic_covariance);
    // The crystal's spread is the root of the trace, and the value that of the determinant.
    start_[value::mosaic] -= std::log(dot(anisotropy(start_, value::mosaic_shape), Mat3{}) / 3) / 2;
  }
  std::fill_n(&sigmas_[value::domain_shape], shape_basis.size(),
              sigmas_[value::domain] > 0 ? restraints[Part::domain_shape] : 0);
  std::fill_n(&sigmas_[value::mosaic_shape], shape_basis.size(),
              sigmas_[value::mosaic] > 0 ? restraints[Part::mosaic_shape] : 0);

  const std::array<double, 2> divergence = settings_->divergence_mrad.value_or(own.divergence_mrad);
  has_divergence_ = divergence[0] > 0 && divergence[1] > 0;
  for (int i = 0; i < 2 && has_divergence_; ++i) {
    start_[value::divergence + i] = std::log(divergence.at(i));
    sigmas_[value::divergence + i] = restraints[Part::divergence];
  }
  start_[value::b_factor] = own.b_factor;
  sigmas_[value::b_factor] = restraints[Part::b_factor];
}

/// Nudges each entry, and sees which the space group makes follow.
void ShotModel::tie_cell() {
  constexpr double nudge = 1e-4;
  const Cell& start = crystal_.unit_cell;
  const Cell wanted = settings_->cell ? entries_of(space_group_.symmetrized(*settings_->cell)) : start;
  ties_.fill(-1);
  for (int i = 0; i < 6; ++i) {
    if (ties_[i] >= 0) continue;
    Cell nudged = start;
    nudged[i] = changed(i, start[i], nudge);
    const Cell result = entries_of(space_group_.symmetrized(cell_of(nudged)));
    for (int j = i; j < (i < 3 ? 3 : 6); ++j) {
      if (change(j, start[j], result[j]) > 0.1 * nudge) ties_[j] = i;
    }
    if (ties_[i] < 0) continue;
    sigmas_[value::cell + i] = settings_->restraints[Part::cell];
    centres_[value::cell + i] = change(i, start[i], wanted[i]);
    if (settings_->cell && sigmas_[value::cell + i] == 0) start_[value::cell + i] = centres_[value::cell + i];
  }
}

bool ShotModel::admits(const Values& values) const {
  Values max_change;
  max_change.fill(10);  // For the logarithm of a width.
  max_change[value::scale] = 25;
  std::fill_n(&max_change[value::misset], 3, 5);
  std::fill_n(&max_change[value::cell], 6, 0.1);
  max_change[value::domain] = 6;
  std::fill_n(&max_change[value::domain_shape], 2 * shape_basis.size(), max_log_anisotropy);
  max_change[value::b_factor] = 300;
  for (int i = 0; i < value::count; ++i) {
    if (!(std::abs(values[i] - start_[i]) <= max_change[i])) return false;
  }
  return std::exp(values[value::domain]) > min_domain_size && bandwidth(values) < max_bandwidth &&
         spread_deg_of(mosaic_covariance(values)) < max_mosaic_spread;
}

double ShotModel::restrain(const Values& values, Values& slopes) const {
  double total = 0;
  for (int i = 0; i < value::count; ++i) {
    const double strain = sigmas_[i] > 0 ? (values[i] - centres_[i]) / sigmas_[i] : 0;
    total += strain * strain / 2;
    slopes[i] = sigmas_[i] > 0 ? slopes[i] + strain / sigmas_[i] : 0;
  }
  return total;
}

Cell ShotModel::cell(const Values& values) const {
  Cell entries = crystal_.unit_cell;
  for (int i = 0; i < 6; ++i) {
    if (ties_[i] >= 0) entries[i] = changed(i, entries[i], values[value::cell + ties_[i]]);
  }
  return entries;
}

double ShotModel::cells_across(const Values& values) const { return std::exp(values[value::domain]) / cell_edge_; }

Mat3 ShotModel::mosaic_covariance(const Values& values) const {
  if (blocks_.empty()) return zero_matrix;
  return std::exp(2 * values[value::mosaic]) * degree * degree / 3 * anisotropy(values, value::mosaic_shape);
}

double ShotModel::bandwidth(const Values& values) const {
  return lines_.size() > 1 ? std::exp(values[value::bandwidth]) : 0;
}

std::array<double, 2> ShotModel::divergence_mrad(const Values& values) const {
  if (!has_divergence_) return {};
  return {std::exp(values[value::divergence]), std::exp(values[value::divergence + 1])};
}

Mat3 ShotModel::divergence_covariance(const Values& values) const {
  const auto [along, across] = divergence_mrad(values);
  const Vec3 electric = unit(cross(beam_.direction, beam_.polarization_normal));
  const Vec3 first = along * electric, second = across * cross(beam_.direction, electric);
  return std::pow(milliradian / beam_.wavelength, 2) * (outer(first, first) + outer(second, second));
}

Mat3 ShotModel::axes(const Values& values) const {
  return cell_of(cell(values)).axes() * transposed(diffraction::rotation_xyz(misset_of(values)) * crystal_.orientation);
}

PeakModel ShotModel::peak_model(const Values& values) const {
  constexpr double square_microns_in_metre = 1e12;
  const double cell_in_peaks = std::pow(cell_edge_ * std::sqrt(diffraction::round_peak_precision), 3);
  return {
      inverse(axes(values)),
      domain_covariance(values) + divergence_covariance(values),
      mosaic_covariance(values),
      std::pow(bandwidth(values), 2),
      values[value::scale] + std::log(square_microns_in_metre * diffraction::electron_radius_squared / cell_in_peaks),
      values[value::b_factor]};
}

SpotJacobian ShotModel::spot_jacobian(const Values& values) const {
  std::array<PeakModel, value::count> slopes{};
  // Each matrix is smooth and cheap, so central differences give its slopes to 1e-9.
  const auto differentiate = [&](int first, int count, Mat3 PeakModel::*member, const auto& matrix_at) {
    constexpr double nudge = 1e-5;
    for (int i = first; i < first + count; ++i) {
      if (sigmas_[i] == 0) continue;
      Values above = values, below = values;
      above[i] += nudge;
      below[i] -= nudge;
      slopes[i].*member = (0.5 / nudge) * (matrix_at(above) - matrix_at(below));
    }
  };
  const auto mosaic_at = [&](const Values& at) { return mosaic_covariance(at); };
  differentiate(value::misset, value::domain - value::misset, &PeakModel::reciprocal,
                [&](const Values& at) { return inverse(axes(at)); });
  differentiate(value::domain, 1, &PeakModel::peak_covariance, domain_covariance);
  differentiate(value::domain_shape, shape_basis.size(), &PeakModel::peak_covariance, domain_covariance);
  differentiate(value::divergence, 2, &PeakModel::peak_covariance,
                [&](const Values& at) { return divergence_covariance(at); });
  differentiate(value::mosaic, 1, &PeakModel::mosaic_covariance, mosaic_at);
  differentiate(value::mosaic_shape, shape_basis.size(), &PeakModel::mosaic_covariance, mosaic_at);
  if (sigmas_[value::scale] > 0) slopes[value::scale].log_strength = 1;
  if (sigmas_[value::bandwidth] > 0) slopes[value::bandwidth].spectral_variance = 2 * std::pow(bandwidth(values), 2);
  if (sigmas_[value::b_factor] > 0) slopes[value::b_factor].b_factor = 1;
  SpotJacobian jacobian;
  std::ranges::transform(slopes, jacobian.changes.begin(), [](const PeakModel& change) { return vector_of(change); });
  return jacobian;
}

void ShotModel::describe(const Values& values, diffraction::Shot& shot) const {
  shot.beam = diffraction::beam_of(beam_);
  shot.beam.fluence_per_um2 = 1;
  shot.beam.sources = lines_;
  const double width = bandwidth(values);
  for (diffraction::Source& line : shot.beam.sources)
    line.wavelength = beam_.wavelength * (1 + width * line.wavelength);
  shot.crystal = crystal_;
  shot.crystal.unit_cell = cell(values);
  shot.crystal.misset_deg = misset_of(values);
  shot.crystal.ncells = cells_across(values) * Vec3{1, 1, 1};
  // The photons under a peak then stay the same as the domains change, which keeps the two parameters independent.
  shot.crystal.scale = std::exp(values[value::scale]) * std::pow(cells_across(values), 3);
  if (!blocks_.empty()) shot.mosaic = {std::exp(values[value::mosaic]) * Vec3{1, 1, 1}, blocks_};
}

diffraction::Request ShotModel::request() const {
  diffraction::Request request{
      .image = false, .parameters = {parameters.begin(), parameters.end()}, .derivative_images = false};
  if (sigmas_[value::mosaic] > 0) request.parameters.push_back(Parameter::mosaic);
  request.log_scale_derivative = true;
  return request;
}

Values ShotModel::slopes_of(const Values& values, const diffraction::Likelihood& likelihood) const {
  const auto by = [&](int column) { return likelihood.derivatives[column][0]; };
  const Cell entries = cell(values);
  Values slopes{};
  slopes[value::scale] = likelihood.by_log_scale;
  for (int i = 0; i < 3; ++i) slopes[value::misset + i] = by(by_misset + i);
  for (int i = 0; i < 6; ++i) {
    if (ties_[i] >= 0) slopes[value::cell + ties_[i]] += by(by_cell + i) * (i < 3 ? entries[i] : 1 / degree);
  }
  slopes[value::domain] = cells_across(values) * by(by_cells_across) + 3 * likelihood.by_log_scale;
  if (sigmas_[value::mosaic] > 0) slopes[value::mosaic] = std::exp(values[value::mosaic]) * by(by_mosaic);
  // A wider spectrum is a stretch of all wavelengths, and the offset that takes their mean back.
  slopes[value::bandwidth] = by(by_stretch) - beam_.wavelength * by(by_offset);
  return slopes;
}

CrystalFit ShotModel::summary(const Values& values) const {
  // The sampled model's domains grow with the cell. In the Gaussian one, the scale counts starting cells.
  const double growth = std::cbrt(determinant(axes(values))) / cell_edge_;
  const double domain_growth = settings_->is_sampled() ? growth : 1;
  return {.axes = axes(values),
          .scale = std::exp(values[value::scale]) * std::pow(growth / domain_growth, 3),
          .domain_size = std::exp(values[value::domain]) * domain_growth,
          .mosaic_spread_deg = spread_deg_of(mosaic_covariance(values)),
          .bandwidth = bandwidth(values),
          .turn_deg = length(misset_of(values)),
          .b_factor = values[value::b_factor],
          .domain_covariance = std::pow(domain_growth, -2) * domain_covariance(values),
          .mosaic_covariance = mosaic_covariance(values),
          .divergence_mrad = divergence_mrad(values)};
}

ShotModel ShotModel::with_scale_alone() const {
  ShotModel held = *this;
  held.sigmas_ = {sigmas_[value::scale]};
  return held;
}

model::SpotModel spot_model_of(const ShotFit& fit, const Settings& settings) {
  const CrystalFit& own = fit.crystal;
  model::SpotModel spots{own.scale,           own.b_factor, own.domain_covariance, own.mosaic_covariance,
                         own.divergence_mrad, own.bandwidth};
  if (!settings.is_sampled()) return spots;
  for (const diffraction::Source& line : spectrum_of(settings).lines)
    spots.lines.push_back({1 + own.bandwidth * line.wavelength, line.weight});
  spots.mosaic_blocks = settings.block_count();
  spots.oversample = fit.oversample;
  spots.sensor_layers = settings.layer_count();
  return spots;
}

}  // namespace ewald::refine
