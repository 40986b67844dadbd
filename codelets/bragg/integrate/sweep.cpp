#include "codelets/bragg/integrate/sweep.hpp"

#include "codelets/bragg/integrate/sweep_steps.hpp"

namespace ewald::bragg {

void PredictPassages::cpu(const Params& params, In<PanelGeometry> panels, In<Mat3> knots, Out<SweepPassage> passages,
                          Out<std::uint32_t> count) {
  const SweptShell shell(SerialTeam{}, params, knots);
  count[0] = 0;
  for (int row = 0; row < params.planes * (2 * params.k_max + 1); ++row) {
    predict_row(SerialTeam{}, params, shell, panels, knots, row, [&](const SweepPassage& passage) {
      if (count[0]++ < passages.size) passages[count[0] - 1] = passage;
    });
  }
}

void CombinePartials::cpu(const Params& params, In<SweepPassage> passages, In<double> flux, InOut<Partial> partials,
                          Out<Combined> combined) {
  for (std::size_t i = 0; i < passages.size; ++i)
    combined[i] = combine(params, passages[i], flux, partials.data + passages[i].first_partial);
}

}  // namespace ewald::bragg
