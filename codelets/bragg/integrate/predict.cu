#include "codelets/bragg/integrate/predict.hpp"
#include "codelets/bragg/integrate/predict_steps.hpp"
#include "codelets/bragg/team.cuh"
#include "codelets/core/thread_ops.hpp"

namespace ewald::bragg {
namespace {

namespace op = thread_ops;
#include "codelets/bragg/integrate/predict_math.inc"

constexpr int threads = 512;

/// A block takes a frame. Its threads each find the candidates of one row (h, k), and then share them out evenly.
__global__ void __launch_bounds__(threads)
    predict_frames(Predict::Params params, In<PanelGeometry> panels, Reflection* all_reflections, FrameState* frames) {
  __shared__ int starts[threads], lower_first[threads], lower_count[threads], upper_first[threads];
  const BlockTeam<threads> team;
  FrameState& frame = frames[blockIdx.x];
  Reflection* const reflections = all_reflections + std::size_t{blockIdx.x} * params.capacity;
  int count = 0;
  for (int crystal = 0; crystal < frame.crystals && frame.is_damaged == 0; ++crystal) {
    const Shell shell(params, frame.beam, frame.lattices[crystal]);
    const int columns = 2 * shell.k_max + 1, rows = (2 * shell.h_max + 1) * columns;
    for (int first = 0; first < rows && count <= max_reflections; first += threads) {
      const int own = first + team.rank();
      double ranges[4] = {};
      if (own < rows) {
        cross_shell(op::Tag<double>{}, shell, 1.0 * (own / columns - shell.h_max), 1.0 * (own % columns - shell.k_max),
                    ranges);
      }
      int candidates = 0;
      const int start = team.offset(static_cast<int>(ranges[1] + ranges[3]), candidates);
      starts[team.rank()] = start;
      lower_first[team.rank()] = static_cast<int>(ranges[0]);
      lower_count[team.rank()] = static_cast<int>(ranges[1]);
      upper_first[team.rank()] = static_cast<int>(ranges[2]);
      team.sync();
      Reflection reflection;
      const auto is_predicted = [&](int candidate) {
        int row = 0;
        for (int step = threads / 2; step > 0; step /= 2) row += starts[row + step] <= candidate ? step : 0;
        const int i = candidate - starts[row];
        const int l = i < lower_count[row] ? lower_first[row] + i : upper_first[row] + i - lower_count[row];
        return predict_one(frame, crystal, shell, panels, (first + row) / columns - shell.h_max,
                           (first + row) % columns - shell.k_max, l, reflection);
      };
      count += compact(team, candidates, is_predicted, [&, before = count](int /*candidate*/, int position) {
        if (before + position < params.capacity) reflections[before + position] = reflection;
      });
    }
  }
  if (team.rank() == 0) set_reflection_count(frame, count, params.capacity);
}

}  // namespace

void Predict::cuda(Stream stream, const Params& params, In<PanelGeometry> panels, Out<Reflection> reflections,
                   InOut<FrameState> frames) {
  predict_frames<<<params.frames, threads, 0, stream>>>(params, panels, reflections.data, frames.data);
}

}  // namespace ewald::bragg
