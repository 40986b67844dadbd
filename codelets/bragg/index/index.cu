#include "codelets/bragg/index/index.hpp"
#include "codelets/bragg/index/index_search.hpp"
#include "codelets/bragg/team.cuh"
#include "codelets/core/thread_ops.hpp"

namespace ewald::bragg {
namespace {

namespace op = thread_ops;
#include "codelets/bragg/index/index_math.inc"

constexpr int threads = 256, wide_threads = 1024;

/// Every kernel takes the frame from blockIdx.y.
struct Batch {
  Index::Params params;
  const float* table;
  const PanelGeometry* panels;
  const Spot* spots;
  std::byte* scratch;
  std::size_t scratch_stride;
  FrameState* frames;

  __device__ FrameState& frame() const { return frames[blockIdx.y]; }
  __device__ IndexWorkspace work() const {
    IndexWorkspace own(params, ScratchAllocator(scratch + blockIdx.y * scratch_stride));
    if (frames != nullptr) attach(own.fit, frame(), panels, spots + blockIdx.y * params.capacity);
    return own;
  }
};

__global__ void __launch_bounds__(threads) open_round(const __grid_constant__ Batch batch, int round) {
  choose_search_spots(BlockTeam<threads>{}, batch.params, batch.work(), batch.frame(), round);
}

__global__ void __launch_bounds__(threads) open_search(const __grid_constant__ Batch batch, In<Vec3> q) {
  take_search_spots(BlockTeam<threads>{}, batch.params, batch.work(), q);
}

__global__ void __launch_bounds__(threads) score_directions(const __grid_constant__ Batch batch) {
  __shared__ SearchTerm terms[Index::search_spots];
  const IndexWorkspace work = batch.work();
  if (!work.search->is_open) return;
  const int count = work.search->count, directions = batch.params.directions;
  if (threadIdx.x < count) terms[threadIdx.x] = work.search->terms[threadIdx.x];
  __syncthreads();
  const float* const own = batch.table + thread_index();
  work.scores[thread_index()] =
      score<true>(op::Tag<float>{}, terms, count, own[0], own[directions], own[2 * directions]);
}

__global__ void __launch_bounds__(wide_threads) keep_best_directions(const __grid_constant__ Batch batch) {
  const IndexWorkspace work = batch.work();
  if (work.search->is_open) choose_directions(BlockTeam<wide_threads>{}, batch.params, work, batch.table);
}

__global__ void __launch_bounds__(threads, 2) try_cells(const __grid_constant__ Batch batch) {
  __shared__ SearchTerm shared_terms[2 * Index::search_spots];
  __shared__ float scores[Index::turn_steps];
  const IndexWorkspace work = batch.work();
  if (!work.search->is_open) return;
  const BlockTeam<threads> team;
  const float* const cosines = batch.table + 3 * batch.params.directions;
  const auto best_step = [&](const SearchTerm* terms, int count, float& best) {
    const auto score_of = [&](int i) {
      return scores[i] = score<false>(op::Tag<float>{}, terms, count, cosines[i], cosines[Index::turn_steps + i], 0.0F);
    };
    const int step = max(0, position_of_greatest(team, steps_to_try(batch.params.target), score_of));
    best = scores[step];
    return step;
  };
  try_cell(team, batch.params, work, batch.table, blockIdx.x, shared_terms, best_step);
}

__global__ void __launch_bounds__(threads) refine_best_cells(const __grid_constant__ Batch batch) {
  const IndexWorkspace work = batch.work();
  if (work.search->is_open) refine_and_accept(BlockTeam<threads>{}, batch.params, work, batch.frame());
}

__global__ void __launch_bounds__(threads)
    estimate(int capacity, ProfileLimits limits, const PanelGeometry* panels, const Spot* spots, std::byte* scratch,
             std::size_t scratch_stride, FrameState* frames) {
  ScratchAllocator allocator(scratch + blockIdx.x * scratch_stride);
  SpotFit fit(capacity, allocator);
  attach(fit, frames[blockIdx.x], panels, spots + blockIdx.x * capacity);
  estimate_widths(BlockTeam<threads>{}, fit, limits, frames[blockIdx.x]);
}

}  // namespace

void Index::cuda(Stream stream, const Params& params, In<float> table, In<PanelGeometry> panels, In<Spot> spots,
                 Scratch<std::byte> scratch, InOut<FrameState> frames) {
  const Batch batch{
      params, table.data, panels.data, spots.data, scratch.data, scratch_bytes(params) / params.frames, frames.data};
  const auto grid = [&](unsigned x) { return dim3(x, params.frames); };
  for (int round = 0; round < params.most_crystals; ++round) {
    open_round<<<grid(1), threads, 0, stream>>>(batch, round);
    score_directions<<<grid(params.directions / threads), threads, 0, stream>>>(batch);
    keep_best_directions<<<grid(1), wide_threads, 0, stream>>>(batch);
    try_cells<<<grid(trial_cells(params.target)), threads, 0, stream>>>(batch);
    refine_best_cells<<<grid(1), threads, 0, stream>>>(batch);
  }
}

void SearchCells::cuda(Stream stream, const Params& params, In<float> table, In<Vec3> q, Scratch<std::byte> scratch,
                       Out<TrialCell> cells) {
  const Batch batch{params, table.data, nullptr, nullptr, scratch.data, 0, nullptr};
  open_search<<<1, threads, 0, stream>>>(batch, q);
  score_directions<<<params.directions / threads, threads, 0, stream>>>(batch);
  keep_best_directions<<<1, wide_threads, 0, stream>>>(batch);
  try_cells<<<trial_cells(params.target), threads, 0, stream>>>(batch);
  check_cuda(cudaMemcpyAsync(cells.data, IndexWorkspace(params, ScratchAllocator(scratch.data)).search->cells,
                             cells.size * sizeof(TrialCell), cudaMemcpyDeviceToDevice, stream),
             "cudaMemcpyAsync");
}

void EstimateWidths::cuda(Stream stream, const Params& params, In<PanelGeometry> panels, In<Spot> spots,
                          Scratch<std::byte> scratch, InOut<FrameState> frames) {
  estimate<<<params.frames, threads, 0, stream>>>(params.capacity, params.limits, panels.data, spots.data, scratch.data,
                                                  scratch_bytes(params) / params.frames, frames.data);
}

}  // namespace ewald::bragg
