#include "codelets/bragg/scale/still_scales.hpp"

#include <algorithm>
#include <vector>

#include "codelets/bragg/scale/still_steps.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/bragg/scale/still_scales.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::bragg::HWY_NAMESPACE {

namespace op = hwy::HWY_NAMESPACE;
#include "codelets/bragg/scale/still_math.inc"

using Floats = op::ScalableTag<float>;
using Vector = op::Vec<Floats>;
constexpr std::size_t lanes = op::MaxLanes(Floats{});
/// Terms lie in another order than the observations, so each is fetched this far ahead.
constexpr std::size_t ahead = 24;

struct Places {
  void set(std::size_t lane, const StillPlace<float>& place) {
    for (int i = 0; i < 3; ++i) own.hkl[i][lane] = place.hkl[i];
    own.dpsi[lane] = place.dpsi;
    own.partiality[lane] = place.partiality;
  }
  HWY_INLINE StillPlace<Vector> load() const {
    const Floats d;
    return {{op::LoadU(d, own.hkl[0]), op::LoadU(d, own.hkl[1]), op::LoadU(d, own.hkl[2])},
            op::LoadU(d, own.dpsi),
            op::LoadU(d, own.partiality)};
  }

  StillPlace<float[lanes]> own{};
};

/// Lanes that are never set add nothing to a refinement.
struct Targets {
  Targets() { std::fill_n(own.variance, lanes, 1.0F); }

  void set(std::size_t lane, const StillTarget<float>& target) {
    own.value[lane] = target.value;
    own.variance[lane] = target.variance;
    own.variance_rate[lane] = target.variance_rate;
    own.relative_variance[lane] = target.relative_variance;
    own.others[lane] = target.others;
    own.intensity[lane] = target.intensity;
    own.independence[lane] = target.independence;
  }
  HWY_INLINE StillTarget<Vector> load() const {
    const Floats d;
    return {op::LoadU(d, own.value),         op::LoadU(d, own.variance),
            op::LoadU(d, own.variance_rate), op::LoadU(d, own.relative_variance),
            op::LoadU(d, own.others),        op::LoadU(d, own.intensity),
            op::LoadU(d, own.independence)};
  }

  StillTarget<float[lanes]> own{};
  Places places;
};

/// Lists the rows whose ranks are among those given, and returns how many there are.
HWY_INLINE std::size_t select(RowRange rows, In<std::uint32_t> ranks, std::uint32_t first_rank, std::uint32_t count,
                              std::vector<std::uint32_t>& chosen) {
  const op::ScalableTag<std::uint32_t> d;
  chosen.resize(std::max(chosen.size(), rows.end - rows.first + lanes));
  std::size_t found = 0;
  for (std::uint32_t i = rows.first; i < rows.end; i += lanes) {
    const std::size_t left = std::min<std::size_t>(lanes, rows.end - i);
    const auto own = op::Sub(op::LoadN(d, ranks.data + i, left), op::Set(d, first_rank));
    const auto is_wanted = op::And(op::Lt(own, op::Set(d, count)), op::FirstN(d, left));
    if (!op::AllFalse(d, is_wanted)) found += op::CompressStore(op::Iota(d, i), is_wanted, d, &chosen[found]);
  }
  return found;
}

HWY_FLATTEN void apply_scale(const ApplyScales::Params& params, const Columns& columns, const StillCrystal& crystal,
                             In<std::uint32_t> ranks, Out<Term> terms, std::vector<std::uint32_t>& chosen) {
  const Floats d;
  const std::size_t size = select(crystal.rows, ranks, params.first_rank, terms.size, chosen);
  const auto term_at = [&](std::size_t i) { return &terms[ranks[chosen[i]] - params.first_rank]; };
  const StillCurve curve(crystal, crystal.values);
  Places places;
  for (std::size_t first = 0; first < size; first += lanes) {
    const std::size_t count = std::min(lanes, size - first);
    for (std::size_t i = 0; i < count; ++i) {
      __builtin_prefetch(term_at(std::min(first + i + ahead, size - 1)), 1);
      places.set(i, place_of(columns, chosen[first + i]));
    }
    const auto model = model_at(d, curve, places.load());
    float inv_d2[lanes], scales[lanes], partialities[lanes], variances[lanes];
    op::StoreU(model.inv_d2, d, inv_d2);
    op::StoreU(model.scale, d, scales);
    op::StoreU(model.partiality, d, partialities);
    op::StoreU(scale_variance(d, crystal, model), d, variances);
    for (std::size_t i = 0; i < count; ++i) {
      *term_at(first + i) =
          still_term(params, columns, crystal, chosen[first + i], inv_d2[i], scales[i], partialities[i], variances[i]);
    }
  }
}

template <int n>
HWY_INLINE void add_up(const StillCurve& curve, float sd_fac, const std::vector<Targets>& vectors, double* totals) {
  const Floats d;
  Vector sums[still_sums];
  for (auto& sum : sums) sum = op::Zero(d);
  for (const Targets& vector : vectors)
    add_to_refinement<n>(d, curve, sd_fac, vector.places.load(), vector.load(), sums);
  for (int k = 0; k < still_sums; ++k) totals[k] = is_sum_of_first(n, k) ? op::ReduceSum(d, sums[k]) : 0;
}

HWY_FLATTEN void refine_crystal(const RefineScales::Params& params, const Columns& columns, In<std::uint32_t> ranks,
                                const TermParts& terms, StillCrystal& crystal) {
  std::vector<const Term*> own(crystal.rows.end - crystal.rows.first);
  for (std::size_t i = 0; i < own.size(); ++i) own[i] = terms.find(ranks[crystal.rows.first + i]);
  std::vector<Targets> vectors((own.size() + lanes - 1) / lanes);
  std::size_t count = 0;
  for (std::size_t i = 0; i < own.size(); ++i) {
    __builtin_prefetch(own[std::min(i + ahead, own.size() - 1)]);
    const StillPlace<float> place = place_of(columns, crystal.rows.first + i);
    StillTarget<float> target{};
    if (!find_target(params, columns, crystal, crystal.rows.first + i, place, own[i], target)) continue;
    vectors[count / lanes].set(count % lanes, target);
    vectors[count / lanes].places.set(count % lanes, place);
    ++count;
  }
  vectors.resize((count + lanes - 1) / lanes);
  refine_scale(SerialTeam{}, params, crystal, [&](const StillCurve& curve, double* totals) HWY_ATTR {
    if (params.fits_all) return add_up<StillCrystal::parameters>(curve, params.weighting.sd_fac, vectors, totals);
    add_up<StillCrystal::usual_parameters>(curve, params.weighting.sd_fac, vectors, totals);
  });
}

}  // namespace ewald::bragg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::bragg {

HWY_EXPORT(apply_scale);
HWY_EXPORT(refine_crystal);

void StartScales::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, InOut<StillCrystal> crystals) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, angle};
  for (StillCrystal& crystal : crystals) start_scale(SerialTeam{}, params, columns, crystal);
}

void ApplyScales::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<StillCrystal> crystals, In<std::uint32_t> ranks,
                      Out<Term> terms) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, angle};
  std::vector<std::uint32_t> chosen;
  for (const StillCrystal& crystal : crystals) {
    HWY_DYNAMIC_DISPATCH(apply_scale)(params, columns, crystal, ranks, terms, chosen);
  }
}

void RefineScales::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<std::uint32_t> ranks, Many<In<Term>> terms,
                       InOut<StillCrystal> crystals) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, angle};
  const TermParts parts(terms);
  for (StillCrystal& crystal : crystals) {
    if (crystal.has_signal) HWY_DYNAMIC_DISPATCH(refine_crystal)(params, columns, ranks, parts, crystal);
  }
}

}  // namespace ewald::bragg
#endif
