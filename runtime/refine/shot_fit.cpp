#include "runtime/refine/shot_fit.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "codelets/core/error.hpp"

namespace ewald::refine {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 8> verdicts{
    {{"converged", "it converged"},
     {"unfinished", "it needs more evaluations"},
     {"stuck", "no step lowers its likelihood's target, although that has a slope"},
     {"strayed", "its spots moved to the edges of their shoeboxes; refine the result again"},
     {"poor_fit", "it converged, but its strong spots differ from the modelled ones; --html shows how"},
     {"no_signal", "its shoeboxes do not show the spots of this crystal and reference"},
     {"too_few_boxes", "it has under 10 usable shoeboxes"},
     {"damaged", "its frame or its model is unusable"}}};

void each_field(auto& fit, const auto& visit) {
  const auto all = [&](auto&... fields) { (visit(fields), ...); };
  all(fit.verdict, fit.evaluations, fit.boxes, fit.pixels, fit.free_boxes, fit.free_pixels, fit.strong_boxes,
      fit.oversample, fit.is_reindexed, fit.read_noise, fit.correlation, fit.target, fit.chi2, fit.misfit);
  auto& crystal = fit.crystal;
  all(crystal.scale, crystal.domain_size, crystal.mosaic_spread_deg, crystal.bandwidth, crystal.turn_deg,
      crystal.b_factor, crystal.divergence_mrad[0], crystal.divergence_mrad[1]);
  for (auto& number : fit.values) visit(number);
  for (auto* matrix : {&crystal.axes, &crystal.domain_covariance, &crystal.mosaic_covariance}) {
    for (auto& row : matrix->row) all(row.x, row.y, row.z);
  }
  for (auto* part : {&fit.before, &fit.after})
    all(part->target, part->free_target, part->chi2, part->free_chi2, part->centroid_distance,
        part->free_centroid_distance);
}

}  // namespace

std::string_view name_of(Verdict verdict) { return verdicts.at(static_cast<std::size_t>(verdict)).first; }
std::string_view explanation_of(Verdict verdict) { return verdicts.at(static_cast<std::size_t>(verdict)).second; }

std::vector<double> ShotFit::numbers() const {
  std::vector<double> all;
  each_field(*this, [&](auto field) { all.push_back(static_cast<double>(field)); });
  return all;
}

ShotFit ShotFit::of_numbers(std::span<const double> numbers) {
  ShotFit fit;
  const auto require = [](bool holds) {
    if (!holds) throw InputError("a shot's record is damaged");
  };
  require(numbers.size() == fit.numbers().size());
  auto next = numbers.begin();
  each_field(fit, [&]<class T>(T& field) {
    if constexpr (std::is_same_v<T, double>) {
      field = *next++;
    } else {
      require(*next >= 0 && *next < (std::is_enum_v<T> ? verdicts.size() : 2e9));
      field = static_cast<T>(static_cast<int>(*next++));
    }
  });
  require(std::ranges::all_of(fit.values, [](double number) { return std::abs(number) < 1e3; }));
  require(std::isfinite(determinant(fit.crystal.axes) + fit.crystal.domain_size + fit.crystal.mosaic_spread_deg));
  return fit;
}

}  // namespace ewald::refine
