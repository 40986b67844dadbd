#include "runtime/refine/error_model.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/refine/information.hpp"

namespace ewald::refine {
namespace {

constexpr std::size_t max_shells = 8, min_samples_in_shell = 1000, min_samples = 50;
constexpr std::size_t max_intensity_bins = 12, min_samples_in_bin = 400;
/// With more of an intensity's Hessian, a shot nearly sets that intensity, and its residual is left out.
constexpr double max_share_of_shot = 0.9;
/// So is a residual if fitting the shot's own values has left less than this share of its variance.
constexpr double min_residual_variance = 0.1;
/// Squared deviates are clipped here, so that one outlier does not widen the sigmas of a whole bin.
constexpr double max_squared_deviate = 100;

/// A shot's squared slope.
struct Sample : bragg::ErrorSample {
  double d, intensity;
};

struct RowSums {
  double hessian = 0, squares = 0, slope = 0, leveraged = 0;
  const RefinedIntensity* refined = nullptr;
};

/// A last factor on the sigmas of intensities up to a limit, since the shells' model has only one relative error.
struct IntensityBin {
  double max_intensity, factor;
};

std::vector<Sample> samples_of(const Reference& reference, std::span<const ShotTerm> terms,
                               std::span<const RowSums> sums) {
  std::vector<Sample> samples;
  for (const ShotTerm& term : terms) {
    const RowSums& all = sums[term.row];
    const double hessian = term.hessian, share = hessian / all.hessian;
    if (all.refined == nullptr || !(share > min_share_of_shot && share < max_share_of_shot)) continue;
    // Fitting has shrunk the residual: by the shot's share of the intensity, and by the leverage of its values.
    const double left = 1 - (1 - share) * term.leverage;
    if (!(left > min_residual_variance)) continue;
    const double relative = hessian * hessian * (1 - 2 * share) + share * share * all.squares;
    samples.push_back({{.square = std::pow(term.slope - share * all.slope, 2) / left,
                        .counting = hessian * (1 - share),
                        .relative = std::pow(all.refined->intensity, 2) * relative,
                        .weight = std::min(share, 1 - share)},
                       reference.rows()[term.row].d,
                       all.refined->intensity});
  }
  return samples;
}

std::vector<std::span<const Sample>> equal_parts(std::span<const Sample> samples, std::size_t min_size,
                                                 std::size_t max_count) {
  const std::size_t count = std::clamp<std::size_t>(samples.size() / min_size, 1, max_count);
  std::vector<std::span<const Sample>> parts;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t first = samples.size() * i / count;
    parts.push_back(samples.subspan(first, samples.size() * (i + 1) / count - first));
  }
  return parts;
}

std::vector<ErrorShell> fit_shells(std::vector<Sample> samples) {
  std::ranges::stable_sort(samples, std::greater(), &Sample::d);
  std::vector<ErrorShell> shells;
  for (const std::span<const Sample> part : equal_parts(samples, min_samples_in_shell, max_shells)) {
    const bragg::ErrorModel model = bragg::fit_error_model(std::vector<bragg::ErrorSample>(part.begin(), part.end()));
    shells.push_back({part.front().d, part.back().d, model.sd_fac, model.sd_fac * model.sd_add});
  }
  return shells;
}

const ErrorShell& shell_at(std::span<const ErrorShell> shells, double d) {
  return *std::find_if(shells.begin(), shells.end() - 1, [d](const ErrorShell& shell) { return d >= shell.d_min; });
}

std::vector<IntensityBin> fit_bins(std::vector<Sample> samples, std::span<const ErrorShell> shells) {
  std::ranges::stable_sort(samples, {}, &Sample::intensity);
  std::vector<IntensityBin> bins;
  for (const std::span<const Sample> part : equal_parts(samples, min_samples_in_bin, max_intensity_bins)) {
    double squares = 0, weights = 0;
    for (const Sample& sample : part) {
      const ErrorShell& shell = shell_at(shells, sample.d);
      const double variance = shell.a * shell.a * sample.counting + shell.b * shell.b * sample.relative;
      squares += sample.weight * std::min(sample.square / variance, max_squared_deviate);
      weights += sample.weight;
    }
    bins.push_back({part.back().intensity, std::sqrt(squares / weights)});
  }
  bins.back().max_intensity = HUGE_VAL;
  return bins;
}

}  // namespace

void set_leverages(const ModelledBoxes& boxes, const Values& values, std::span<const double> hessians,
                   std::span<ShotTerm> terms) {
  // The information about each intensity's logarithm, and its coupling to the values.
  std::vector<double> of_logarithm(terms.size());
  std::vector<Values> couplings(terms.size());
  const ShotInformation found = information_of(boxes, values, ForEachBox::couplings);
  for (std::size_t box = 0; box < boxes.boxes().size(); ++box) {
    const auto row = static_cast<std::size_t>(boxes.boxes()[box].row);
    const auto term = std::ranges::lower_bound(terms, row, {}, &ShotTerm::row);
    if (term == terms.end() || term->row != row) continue;
    const auto t = term - terms.begin();
    const SpotVector& own = found.couplings[box].of_logarithm;
    of_logarithm[t] += own[spot_input::log_strength];
    std::ranges::transform(couplings[t], found.jacobian.by_values(own), couplings[t].begin(), std::plus());
  }
  Information::Shot shot = found.shot;
  // As far as this shot determines an intensity, that spot's photons tell nothing about the shot.
  for (std::size_t t = 0; t < terms.size(); ++t) {
    const double share = std::clamp(terms[t].hessian / hessians[terms[t].row], 0.0, 1.0);
    for (double& coupling : couplings[t]) coupling = of_logarithm[t] > 0 ? coupling / std::sqrt(of_logarithm[t]) : 0;
    for (int i = 0; i < value::count; ++i) {
      for (int j = 0; j < value::count; ++j) shot.own[i][j] -= share * couplings[t][i] * couplings[t][j];
    }
  }
  const std::vector<double> leverages = variances_of(couplings, shot);
  for (std::size_t t = 0; t < terms.size(); ++t) terms[t].leverage = leverages[t];
}

std::vector<ErrorShell> widen_errors(const Reference& reference, std::span<const ShotTerm> terms,
                                     std::span<RefinedIntensity> intensities) {
  std::vector<RowSums> sums(reference.rows().size());
  for (const RefinedIntensity& own : intensities) sums[own.row].refined = &own;
  for (const ShotTerm& term : terms) {
    const double hessian = std::max(term.hessian, 0.0);
    sums[term.row].hessian += hessian;
    sums[term.row].squares += hessian * hessian;
    sums[term.row].slope += term.slope;
    sums[term.row].leveraged += hessian * term.leverage;
  }
  // Unless a shot has other strong spots, its scale is as uncertain as the intensities.
  for (RefinedIntensity& own : intensities)
    own.sigma = own.hessian_sigma * std::sqrt(1 + sums[own.row].leveraged / sums[own.row].hessian);
  const std::vector<Sample> samples = samples_of(reference, terms, sums);
  if (samples.size() < min_samples) return {};
  std::vector<ErrorShell> shells = fit_shells(samples);
  const std::vector<IntensityBin> bins = fit_bins(samples, shells);

  for (RefinedIntensity& own : intensities) {
    const ErrorShell& shell = shell_at(shells, reference.rows()[own.row].d);
    const RowSums& all = sums[own.row];
    own.sigma *=
        std::ranges::lower_bound(bins, own.intensity, {}, &IntensityBin::max_intensity)->factor *
        std::hypot(shell.a, shell.b * own.intensity * std::sqrt(all.squares) / all.hessian / own.hessian_sigma);
  }
  return shells;
}

}  // namespace ewald::refine
