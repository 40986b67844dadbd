#include "codelets/bragg/spots/find_spots.hpp"
#include "codelets/bragg/spots/spot_steps.hpp"
#include "codelets/bragg/team.cuh"

namespace ewald::bragg {
namespace {

constexpr int ring_threads = 256, extraction_threads = 1024;

/// Every kernel takes the frame from blockIdx.y.
struct Batch {
  FindSpots::Params params;
  const std::int32_t* images;
  const std::uint16_t* ring_map;
  std::byte* scratch;
  std::size_t scratch_stride;
  FrameState* frames;
  In<PanelGeometry> panels;

  __device__ bool is_damaged() const { return frames[blockIdx.y].is_damaged != 0; }
  __device__ const std::int32_t* image() const { return images + blockIdx.y * params.shape.stride(); }
  __device__ SpotWorkspace work() const { return {params, scratch + blockIdx.y * scratch_stride}; }
  __device__ Extraction extraction() const { return extraction_of(params, work(), frames[blockIdx.y], panels); }
};

/// A block gathers one ring into a histogram, from which all three passes follow. Only a ring with values beyond the
/// histogram reads its pixels again.
__global__ void __launch_bounds__(ring_threads)
    measure_rings(const __grid_constant__ Batch batch, const std::uint32_t* __restrict__ runs) {
  using Team = BlockTeam<ring_threads>;
  constexpr int least = -256, bins = 4096;
  __shared__ unsigned histogram[bins];
  if (batch.is_damaged()) return;
  const std::int32_t* __restrict__ const image = batch.image();
  const std::uint32_t first = runs[blockIdx.x], end = runs[blockIdx.x + 1];
  const auto for_each_value = [&](const auto& take) {
#pragma unroll 2
    for (std::uint32_t i = first + threadIdx.x; i < end; i += ring_threads) {
      const std::uint32_t run = __ldg(runs + i);
      std::int32_t values[FindSpots::longest_run];
#pragma unroll
      for (unsigned j = 0; j < FindSpots::longest_run; ++j) {
        values[j] = j <= run % FindSpots::longest_run ? __ldg(image + run / FindSpots::longest_run + j) : masked_pixel;
      }
#pragma unroll
      for (const std::int32_t v : values) {
        if (is_valid(v)) take(v, v >= least && v < least + bins);
      }
    }
  };
  for (int bin = threadIdx.x; bin < bins; bin += ring_threads) histogram[bin] = 0;
  __syncthreads();
  bool saw_others = false;
  for_each_value([&](std::int32_t v, bool has_bin) {
    if (has_bin) atomicAdd(&histogram[v - least], 1U);
    saw_others |= !has_bin;
  });
  __syncthreads();

  const auto sums_up_to = [&](std::int32_t cut) {
    RingSums own;
    for (int bin = threadIdx.x; bin < bins && bin + least <= cut; bin += ring_threads) {
      if (histogram[bin] != 0) own.add(bin + least, histogram[bin]);
    }
    if (saw_others) {
      for_each_value([&](std::int32_t v, bool has_bin) {
        if (!has_bin && v <= cut) own.add(v);
      });
    }
    return RingSums{Team::sum(own.count), Team::sum(own.sum), Team::sum(own.squares)};
  };
  const RingSums all = sums_up_to(saturated_pixel);
  const RingSums sums = sums_up_to(sums_up_to(all.cut()).cut());
  if (threadIdx.x == 0) batch.work().set_ring(batch.params, blockIdx.x, all.count, sums);
}

/// A warp flags 1024 pixels.
__global__ void flag_pixels(const __grid_constant__ Batch batch) {
  const std::size_t piece = thread_index() / 32, first = piece * 1024 + WarpTeam::rank();
  if (piece >= batch.params.shape.stride() / 1024 || batch.is_damaged()) return;
  const SpotWorkspace work = batch.work();
  const std::int32_t* const image = batch.image();
  unsigned own = 0;
#pragma unroll
  for (int group = 0; group < 32; group += 8) {
    bool is_strong[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const std::size_t pixel = first + 32 * (group + i);
      is_strong[i] = __ldg(image + pixel) >= __ldg(work.thresholds + __ldg(batch.ring_map + pixel));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const unsigned flags = __ballot_sync(whole_warp, is_strong[i]);
      if (WarpTeam::rank() == group + i) own = flags;
    }
  }
  work.flags[piece * 32 + WarpTeam::rank()] = own;
  const int count = WarpTeam::sum(__popc(own));
  if (WarpTeam::rank() == 0) work.counts[piece] = count;
}

__global__ void __launch_bounds__(extraction_threads) count_strong(const __grid_constant__ Batch batch) {
  const BlockTeam<extraction_threads> team;
  const SpotWorkspace work = batch.work();
  const int pieces = batch.is_damaged() ? 0 : batch.params.shape.stride() / 1024;
  int total = 0;
  for (int first = 0; first < pieces; first += team.size()) {
    const int piece = first + team.rank(), before = team.offset(piece < pieces ? work.counts[piece] : 0, total);
    if (piece < pieces) work.counts[piece] = before;
  }
  if (team.rank() == 0) batch.frames[blockIdx.y].needed.strong_pixels = total;
}

/// A warp lists the strong pixels that one flagged.
__global__ void list_strong(const __grid_constant__ Batch batch) {
  const Extraction extraction = batch.extraction();
  const std::size_t word = thread_index();
  if (word >= batch.params.shape.stride() / 32 || extraction.count == 0) return;
  unsigned bits = extraction.work.flags[word];
  int position = extraction.work.counts[word / 32] + WarpTeam::inclusive_sum(__popc(bits)) - __popc(bits);
  for (; bits != 0; bits &= bits - 1) extraction.work.strong[position++] = word * 32 + __ffs(bits) - 1;
}

__global__ void start_groups(const __grid_constant__ Batch batch) { batch.extraction().start_groups(RowTeam{}); }

__global__ void join_neighbours(const __grid_constant__ Batch batch) { batch.extraction().join_neighbours(RowTeam{}); }

__global__ void add_up_groups(const __grid_constant__ Batch batch) {
  batch.extraction().add_up_groups(RowTeam{}, batch.image(), batch.ring_map);
}

__global__ void __launch_bounds__(extraction_threads) list_spots(const __grid_constant__ Batch batch, Spot* spots) {
  batch.extraction().list_spots(BlockTeam<extraction_threads>{}, batch.params,
                                spots + blockIdx.y * batch.params.capacity.spots, batch.frames[blockIdx.y]);
}

}  // namespace

void FindSpots::cuda(Stream stream, const Params& params, In<std::int32_t> images, In<std::uint16_t> ring_map,
                     In<std::uint32_t> ring_runs, In<PanelGeometry> panels, Scratch<std::byte> scratch, Out<Spot> spots,
                     InOut<FrameState> frames) {
  const Batch batch{params,      images.data, ring_map.data, scratch.data, SpotWorkspace(params, nullptr).bytes,
                    frames.data, panels};
  measure_rings<<<dim3(params.rings, params.frames), ring_threads, 0, stream>>>(batch, ring_runs.data);
  const dim3 words(blocks_for(params.shape.stride() / 32, 256), params.frames), strong(128, params.frames),
      one(1, params.frames);
  flag_pixels<<<words, 256, 0, stream>>>(batch);
  count_strong<<<one, extraction_threads, 0, stream>>>(batch);
  list_strong<<<words, 256, 0, stream>>>(batch);
  start_groups<<<strong, 256, 0, stream>>>(batch);
  join_neighbours<<<strong, 256, 0, stream>>>(batch);
  add_up_groups<<<strong, 256, 0, stream>>>(batch);
  list_spots<<<one, extraction_threads, 0, stream>>>(batch, spots.data);
}

}  // namespace ewald::bragg
