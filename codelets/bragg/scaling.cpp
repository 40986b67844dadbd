#include "codelets/bragg/scaling.hpp"

#include "codelets/bragg/merge_steps.hpp"
#include "codelets/bragg/scaling_steps.hpp"

namespace ewald::bragg {

void Reindex::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<CrystalScale> crystals, In<Known> reference,
                  Out<Hkl> reindexed, Out<std::int32_t> choices) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, dpsi};
  for (std::size_t i = 0; i < crystals.size; ++i) {
    reindex_crystal(SerialTeam{}, params, columns, crystals[i], reference, reindexed.data, choices[i]);
  }
}

void StartScales::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, InOut<CrystalScale> crystals) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, dpsi};
  for (CrystalScale& crystal : crystals) start_scale(SerialTeam{}, params.reciprocal, columns, crystal);
}

void ApplyScales::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<CrystalScale> crystals, In<std::uint32_t> ranks,
                      Out<Term> terms) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, dpsi};
  for (const CrystalScale& crystal : crystals)
    apply_scale(SerialTeam{}, params, columns, crystal, ranks.data, terms.data);
}

void MergeTerms::cpu(const Params& params, In<std::uint32_t> starts, InOut<Term> terms, Out<MergedSums> merged,
                     Out<float> others) {
  for (std::size_t i = 0; i < merged.size; ++i) {
    merged[i] = merge_terms(SerialTeam{}, params, terms.data + starts[i], static_cast<int>(starts[i + 1] - starts[i]),
                            others.empty() ? nullptr : others.data + starts[i]);
  }
}

void RefineScales::cpu(const Params& params, EWALD_OBSERVATION_VIEWS, In<CrystalScale> crystals,
                       In<std::uint32_t> ranks, In<float> others, Out<CrystalScale> refined) {
  const Columns columns{hkl, intensity, sigma, rlp, partiality, dpsi};
  for (std::size_t i = 0; i < refined.size; ++i) {
    refined[i] =
        refine_scale(SerialTeam{}, params, columns, crystals[params.first_crystal + i], ranks.data, others.data);
  }
}

void CentreScales::cpu(const Params& /*unused*/, Many<In<CrystalScale>> parts, Out<CrystalScale> crystals) {
  CrystalScale* next = crystals.data;
  for (const In<CrystalScale>& part : parts) next = std::copy(part.begin(), part.end(), next);
  centre_scales(SerialTeam{}, crystals);
}

}  // namespace ewald::bragg
