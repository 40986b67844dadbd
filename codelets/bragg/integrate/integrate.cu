#include "codelets/bragg/integrate/background_slope.hpp"
#include "codelets/bragg/integrate/integrate.hpp"
#include "codelets/bragg/integrate/integrate_steps.hpp"
#include "codelets/bragg/integrate/radial_background.hpp"
#include "codelets/bragg/team.cuh"
#include "codelets/core/thread_ops.hpp"

namespace ewald::bragg {
namespace {

namespace op = thread_ops;
#include "codelets/bragg/integrate/fit_math.inc"

constexpr int warps = 4, threads = 32 * warps, range_threads = 1024;
constexpr int disc_lanes = 8;
using DiscTeam = PartTeam<disc_lanes>;

/// Every kernel takes the frame from blockIdx.y. Most give a warp, or a part of one, to each reflection.
struct Batch {
  Integrate::Params params;
  const std::int32_t* images;
  const PanelGeometry* panels;
  const FrameState* frames;
  const Reflection* reflections;
  std::byte* scratch;
  std::size_t scratch_stride;
  Measurement* measurements;

  __device__ IntegrationFrame frame() const {
    IntegrationFrame own(params, scratch + blockIdx.y * scratch_stride);
    own.select(blockIdx.y, images, panels, frames, reflections, measurements);
    return own;
  }
};

template <class Team, class F>
__device__ void for_each_reflection(const Team& team, const IntegrationFrame& frame, const F& take) {
  for (int i = thread_index() / team.size(); i < frame.count; i += gridDim.x * threads / team.size()) take(i);
}

__global__ void reset(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  if (frame.count == 0) return;
  auto* const words = reinterpret_cast<uint4*>(frame.guards);
  for (std::size_t i = thread_index(); i < frame.bytes_to_clear / 16; i += gridDim.x * threads) words[i] = {};
  if (frame.params.overlap) for_each_reflection(WarpTeam{}, frame, [&](int i) { reset_owners(WarpTeam{}, frame, i); });
}

__global__ void __launch_bounds__(range_threads) find_range(const __grid_constant__ Batch batch) {
  find_resolution_range(BlockTeam<range_threads>{}, batch.frame());
}

__global__ void mark_masks(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  for_each_reflection(DiscTeam{}, frame, [&](int i) { mark_mask(DiscTeam{}, frame, i); });
}

/// A warp's share of an annulus's background pixels, which every pass reads. Those of the usual radii are loaded
/// together and stay in registers.
class Annulus {
 public:
  __device__ Annulus(const IntegrationFrame& frame, const Shoebox& box)
      : frame_(frame), box_(box), circle_(frame.radii.outer), square_(circle_) {
#pragma unroll
    for (int n = 0; n < kept; ++n) values_[n] = 32 * n < square_.cells() ? load(32 * n + WarpTeam::rank()) : none;
  }

  /// Calls take(cell of the square, value).
  template <class F>
  __device__ void for_each(std::int32_t cut, const F& take) const {
#pragma unroll
    for (int n = 0; n < kept; ++n) {
      if (values_[n] <= cut) take(32 * n + WarpTeam::rank(), values_[n]);
    }
    for (int cell = 32 * kept + WarpTeam::rank(); cell < square_.cells(); cell += 32) {
      if (const std::int32_t v = load(cell); v <= cut) take(cell, v);
    }
  }

  __device__ PixelSums sums_up_to(std::int32_t cut) const {
    PixelSums own;
    for_each(cut, [&](int /*cell*/, std::int32_t v) { own = {own.sum + v, own.count + 1, max(own.greatest, v)}; });
    return {WarpTeam::sum(own.sum), WarpTeam::sum(own.count), WarpTeam::max(own.greatest)};
  }

  __device__ BackgroundMoments moments_up_to(std::int32_t cut) const {
    const WarpTeam team;
    BackgroundMoments m;
    for_each(cut, [&](int cell, std::int32_t v) {
      const int i = square_.column_of(cell), j = square_.row_of(cell);
      const auto value = static_cast<std::uint32_t>(v);
      m = {m.i + i,
           m.j + j,
           m.ii + i * i,
           m.ij + i * j,
           m.jj + j * j,
           m.vi + value * static_cast<std::uint32_t>(i),
           m.vj + value * static_cast<std::uint32_t>(j)};
    });
    return {team.sum(m.i),  team.sum(m.j),  team.sum(m.ii), team.sum(m.ij),
            team.sum(m.jj), team.sum(m.vi), team.sum(m.vj)};
  }

 private:
  static constexpr int kept = 20;
  static constexpr std::int32_t none = saturated_pixel;  // Above every cut.

  /// Without a branch, so that the loads overlap.
  __device__ std::int32_t load(int cell) const {
    const int i = square_.column_of(cell), j = square_.row_of(cell);
    const bool is_within = (box_.squared_distance(i, j) < circle_.limit) & box_.is_on_panel(i, j);
    const auto pixel = static_cast<std::uint32_t>(box_.pixel(is_within ? i : 0, is_within ? j : 0));
    const std::int32_t v = __ldg(frame_.image + pixel);
    const bool is_guarded =
        (__ldg(reinterpret_cast<const std::uint32_t*>(frame_.guards) + pixel / 32) >> pixel % 32 & 1) != 0;
    return is_within & !is_guarded & (v != masked_pixel) ? v : none;
  }

  const IntegrationFrame& frame_;
  const Shoebox& box_;
  Circle circle_;
  Square square_;
  std::int32_t values_[kept];
};

__global__ void __launch_bounds__(threads, 6) sum_boxes(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  const WarpTeam team;
  for_each_reflection(team, frame, [&](int index) {
    const Shoebox box(frame, index);
    const Annulus annulus(frame, box);
    const BoxSum sum = boxsum(team, frame, index, box, sum_disc(team, frame, box, index),
                              [&](std::int32_t cut) { return annulus.sums_up_to(cut); });
    if (team.rank() == 0) frame.sums[index] = sum;
    const BackgroundMoments moments = annulus.moments_up_to(sum.cut);
    if (team.rank() == 0) frame.moments[index] = moments;
  });
}

__global__ void measure_slopes(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  for_each_reflection(ThreadTeam{}, frame, [&](int index) {
    const AnnulusSlope annulus =
        measure_slope(frame, Shoebox(frame, index), frame.sums[index], [&] { return frame.moments[index]; });
    frame.slopes[index] = annulus;
    pool_slope(RowTeam{}, frame, annulus, SlopePass::plain, annulus.weight);
  });
}

__global__ void reweigh_slopes(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  for_each_reflection(ThreadTeam{}, frame, [&](int index) { reweigh_slope(RowTeam{}, frame, index); });
}

__global__ void correct_for_slopes(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  for_each_reflection(ThreadTeam{}, frame, [&](int index) { correct_for_slope(frame, index, frame.sums[index]); });
}

__global__ void __launch_bounds__(threads) add_radial_backgrounds(const __grid_constant__ Batch batch) {
  __shared__ RadialWindow windows[warps];
  const IntegrationFrame frame = batch.frame();
  for_each_reflection(WarpTeam{}, frame, [&](int index) {
    add_radial_background(WarpTeam{}, frame, Shoebox(frame, index), frame.sums[index], windows[threadIdx.x / 32]);
  });
}

__global__ void set_radial_means(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  if (frame.count > 0 && thread_index() < frame.params.radial_bins) set_radial_mean(frame, thread_index());
}

__global__ void __launch_bounds__(threads) correct_backgrounds(const __grid_constant__ Batch batch) {
  __shared__ RadialWindow windows[warps];
  const IntegrationFrame frame = batch.frame();
  const WarpTeam team;
  for_each_reflection(team, frame, [&](int index) {
    BoxSum sum = frame.sums[index];
    correct_background(team, frame, Shoebox(frame, index), sum, windows[threadIdx.x / 32]);
    team.sync();
    if (team.rank() == 0) frame.sums[index] = sum;
  });
}

__global__ void __launch_bounds__(threads) learn_profiles(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  for_each_reflection(DiscTeam{}, frame, [&](int index) {
    const BoxSum sum = frame.sums[index];
    learn_profile(DiscTeam{}, frame, Shoebox(frame, index), index, sum);
  });
}

__global__ void build_profiles(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  if (frame.count > 0 && frame.has_profile()) build_profile(WarpTeam{}, frame, blockIdx.x);
}

/// Each pass works the profile out again, which costs less than keeping it.
__global__ void __launch_bounds__(threads) fit_profiles(const __grid_constant__ Batch batch) {
  const IntegrationFrame frame = batch.frame();
  if (frame.count == 0 || !frame.has_profile()) return;
  const DiscTeam team;
  const op::Tag<float> d;
  const Circle disc(frame.radii.disc);
  for_each_reflection(team, frame, [&](int index) {
    const BoxSum sum = frame.sums[index];
    if (!sum.is_usable()) return;
    const Shoebox box(frame, index);
    const Profile profile(frame, box, index);
    const auto profile_at = [&](int i, int j) {
      return profile.centre != nullptr ? profile.centre[j * profile.side + i]
                                       : gaussian(d, profile, box.dx(i), box.dy(j));
    };
    float whole = 0, fitted = 0;
    std::int32_t value = 0;
    box.for_each(team, disc, [&](int i, int j) {
      const float p = profile_at(i, j);
      whole += p;
      if (is_fitted(frame, box, index, i, j, value)) fitted += p;
    });
    const auto sums_for = [&](float level, float signal) {
      float sums[3] = {};
      box.for_each(team, disc, [&](int i, int j) {
        if (!is_fitted(frame, box, index, i, j, value)) return;
        add_to_fit(d, level, signal, profile_at(i, j), value - static_cast<float>(sum.background), sums);
      });
      return FitSums{team.sum(sums[0]), team.sum(sums[1]), team.sum(sums[2])};
    };
    Measurement measurement = frame.measurements[index];
    fit(sum, team.sum(whole), team.sum(fitted), sums_for, measurement);
    team.sync();
    if (team.rank() == 0) frame.measurements[index] = measurement;
  });
}

}  // namespace

void Integrate::cuda(Stream stream, const Params& params, In<std::int32_t> images, In<PanelGeometry> panels,
                     In<FrameState> frames, In<Reflection> reflections, Scratch<std::byte> scratch,
                     Out<Measurement> measurements) {
  const Batch batch{params,
                    images.data,
                    panels.data,
                    frames.data,
                    reflections.data,
                    scratch.data,
                    IntegrationFrame(params, nullptr).bytes,
                    measurements.data};
  const auto grid = [&](unsigned x) { return dim3(x, params.frames); };
  const auto grid_of = [&](unsigned lanes) {
    return grid(std::min(blocks_for(params.capacity, threads / lanes), 32 * lanes));
  };
  const dim3 by_warps = grid_of(32), by_parts = grid_of(disc_lanes), by_threads = grid(64);
  reset<<<by_threads, threads, 0, stream>>>(batch);
  find_range<<<grid(1), range_threads, 0, stream>>>(batch);
  mark_masks<<<by_parts, threads, 0, stream>>>(batch);
  sum_boxes<<<by_warps, threads, 0, stream>>>(batch);
  if (params.radial_bins > 0) {
    add_radial_backgrounds<<<by_warps, threads, 0, stream>>>(batch);
    set_radial_means<<<grid(blocks_for(params.radial_bins, threads)), threads, 0, stream>>>(batch);
    correct_backgrounds<<<by_warps, threads, 0, stream>>>(batch);
  } else {
    measure_slopes<<<by_threads, threads, 0, stream>>>(batch);
    reweigh_slopes<<<by_threads, threads, 0, stream>>>(batch);
    correct_for_slopes<<<by_threads, threads, 0, stream>>>(batch);
  }
  learn_profiles<<<by_parts, threads, 0, stream>>>(batch);
  if (params.mode == Mode::boxsum) return;
  build_profiles<<<grid(profile_shells), 32, 0, stream>>>(batch);
  fit_profiles<<<by_parts, threads, 0, stream>>>(batch);
}

}  // namespace ewald::bragg
