#include "codelets/bragg/integrate/sweep.hpp"
#include "codelets/bragg/integrate/sweep_steps.hpp"
#include "codelets/bragg/team.cuh"

namespace ewald::bragg {
namespace {

constexpr int threads = 128;

/// A warp takes a row.
__global__ void __launch_bounds__(threads)
    predict_rows(const __grid_constant__ PredictPassages::Params params, int rows, In<PanelGeometry> panels,
                 In<Mat3> knots, Out<SweepPassage> passages, std::uint32_t* count) {
  const SweptShell shell(WarpTeam{}, params, knots);
  for (int row = thread_index() / 32; row < rows; row += gridDim.x * threads / 32) {
    predict_row(WarpTeam{}, params, shell, panels, knots, row, [&](const SweepPassage& passage) {
      if (const std::uint32_t place = atomicAdd(count, 1U); place < passages.size) passages[place] = passage;
    });
  }
}

__global__ void __launch_bounds__(threads)
    combine_passages(const __grid_constant__ CombinePartials::Params params, In<SweepPassage> passages, In<double> flux,
                     Partial* partials, Combined* combined) {
  const std::size_t i = thread_index();
  if (i < passages.size) combined[i] = combine(params, passages[i], flux, partials + passages[i].first_partial);
}

}  // namespace

void PredictPassages::cuda(Stream stream, const Params& params, In<PanelGeometry> panels, In<Mat3> knots,
                           Out<SweepPassage> passages, Out<std::uint32_t> count) {
  const int rows = params.planes * (2 * params.k_max + 1);
  fill_with_zeros(stream, count);
  predict_rows<<<std::min(blocks_for(rows, threads / 32), 4096U), threads, 0, stream>>>(params, rows, panels, knots,
                                                                                        passages, count.data);
}

void CombinePartials::cuda(Stream stream, const Params& params, In<SweepPassage> passages, In<double> flux,
                           InOut<Partial> partials, Out<Combined> combined) {
  combine_passages<<<blocks_for(passages.size, threads), threads, 0, stream>>>(params, passages, flux, partials.data,
                                                                               combined.data);
}

}  // namespace ewald::bragg
