#include "codelets/bragg/scale/for_each.cuh"
#include "codelets/bragg/scale/still_steps.hpp"
#include "codelets/core/thread_ops.hpp"

namespace ewald::bragg {
namespace {

namespace op = thread_ops;
#include "codelets/bragg/scale/still_math.inc"

struct StartStep {
  StartScales::Params params;
  Columns columns;
  StillCrystal* crystals;
  __device__ void operator()(WarpTeam team, std::size_t i) const { start_scale(team, params, columns, crystals[i]); }
};

struct ApplyStep {
  ApplyScales::Params params;
  Columns columns;
  const StillCrystal* crystals;
  const std::uint32_t* ranks;
  Out<Term> terms;
  __device__ void operator()(WarpTeam team, std::size_t index) const {
    const op::Tag<float> d;
    const StillCrystal crystal = crystals[index];
    const StillCurve curve(crystal, crystal.values);
    for (std::uint32_t i = crystal.rows.first + team.rank(); i < crystal.rows.end; i += team.size()) {
      const std::uint32_t place = ranks[i] - params.first_rank;
      if (place >= terms.size) continue;
      const Modelled<float> model = model_at(d, curve, place_of(columns, i));
      terms[place] = still_term(params, columns, crystal, i, model.inv_d2, model.scale, model.partiality,
                                scale_variance(d, crystal, model));
    }
  }
};

template <int n>
struct RefineStep {
  RefineScales::Params params;
  Columns columns;
  const std::uint32_t* ranks;
  TermParts terms;
  StillCrystal* crystals;
  __device__ void operator()(WarpTeam team, std::size_t index) const {
    StillCrystal& crystal = crystals[index];
    if (!crystal.has_signal) return;
    refine_scale(team, params, crystal, [&](const StillCurve& curve, double* totals) {
      float sums[still_sums] = {};
      for (std::uint32_t i = crystal.rows.first + team.rank(); i < crystal.rows.end; i += team.size()) {
        const StillPlace<float> place = place_of(columns, i);
        StillTarget<float> target;
        if (find_target(params, columns, crystal, i, place, terms.find(ranks[i]), target))
          add_to_refinement<n>(op::Tag<float>{}, curve, params.weighting.sd_fac, place, target, sums);
      }
#pragma unroll
      for (int k = 0; k < still_sums; ++k) totals[k] = is_sum_of_first(n, k) ? team.sum(sums[k]) : 0;
    });
  }
};

}  // namespace

void StartScales::cuda(Stream stream, const Params& params, EWALD_OBSERVATION_VIEWS, InOut<StillCrystal> crystals) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, angle};
  for_each<WarpTeam>(stream, crystals.size, StartStep{params, columns, crystals.data});
}

void ApplyScales::cuda(Stream stream, const Params& params, EWALD_OBSERVATION_VIEWS, In<StillCrystal> crystals,
                       In<std::uint32_t> ranks, Out<Term> terms) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, angle};
  for_each<WarpTeam>(stream, crystals.size, ApplyStep{params, columns, crystals.data, ranks.data, terms});
}

void RefineScales::cuda(Stream stream, const Params& params, EWALD_OBSERVATION_VIEWS, In<std::uint32_t> ranks,
                        Many<In<Term>> terms, InOut<StillCrystal> crystals) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, angle};
  const TermParts parts(terms);
  if (params.fits_all) {
    for_each<WarpTeam>(stream, crystals.size,
                       RefineStep<StillCrystal::parameters>{params, columns, ranks.data, parts, crystals.data});
  } else {
    for_each<WarpTeam>(stream, crystals.size,
                       RefineStep<StillCrystal::usual_parameters>{params, columns, ranks.data, parts, crystals.data});
  }
}

}  // namespace ewald::bragg
