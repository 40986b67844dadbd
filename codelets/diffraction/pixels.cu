// On a GPU, each thread holds a pixel or a quarter of one. One kernel screens them and lists the bright ones, which the
// others then sum. The list's order changes from run to run, but no pixel's result depends on it.
#include "codelets/core/cuda.cuh"
#include "codelets/diffraction/band_passes.hpp"
#include "codelets/diffraction/leaf_sums.hpp"
#include "codelets/diffraction/pixels.hpp"
#include "codelets/diffraction/scalar.hpp"
#include "codelets/diffraction/segment_pool.cuh"
#include "codelets/diffraction/spot_path.hpp"

namespace ewald::diffraction {
namespace {

using namespace scalar;

constexpr unsigned wide_block = 256;
constexpr unsigned narrow_block = 64;  // Bright pixels are few and slow, so they spread best in small blocks.

/// Inner pixels fill the places from the front, and those on a fringe from the back.
struct BrightList {
  std::uint32_t inner, outer;
  __device__ std::uint32_t* places() { return reinterpret_cast<std::uint32_t*>(this + 1); }
};

struct Job {
  Scene scene;
  Targets targets;
  std::uint32_t count;
  BrightList* bright;          // Null if nothing is screened.
  std::uint32_t tiles_across;  // Of a panel's line; 0 if threads take the pixels in their order.
};

/// A whole detector is taken in tiles of 32 pixels, which have more reflections in common than those of a line.
constexpr std::uint32_t tile_width = 8;
constexpr std::uint32_t tile_height = 4;

/// The pixels, and the gaps that tiles leave at the ends of lines and after the last.
std::size_t padded_count(const Job& job) {
  if (job.tiles_across == 0) return job.count;
  return std::size_t{blocks_for(job.count, tile_height * job.scene.panel_width)} * job.tiles_across * 32;
}

/// The place of the i-th of those, which is at least Job::count in a gap. Each eight make a quarter of a tile.
__device__ std::uint32_t tiled_place(const Job& job, std::uint32_t i) {
  if (job.tiles_across == 0) return i;
  const std::uint32_t tile = i / 32;
  const std::uint32_t column = tile % job.tiles_across * tile_width + i % 4 + i / 8 % 2 * 4;
  const std::uint32_t line = tile / job.tiles_across * tile_height + i / 4 % 2 + i / 16 % 2 * 2;
  return column < job.scene.panel_width ? line * job.scene.panel_width + column : job.count;
}

__device__ PixelLanes pixel_at(const Job& job, std::uint32_t place) {
  const PixelAddress address = address_of(job.scene, job.targets.first_pixel + place);
  return {job.scene.panel + address.panel, 1.0 * address.fast, 1.0 * address.slow, true, {place}};
}

/// A whole warp calls it, and each lane that `wants` one gets the next number.
__device__ std::uint32_t take_number(std::uint32_t& count, bool wants) {
  const unsigned takers = __ballot_sync(whole_warp, wants);
  const unsigned own = threadIdx.x % 32;
  const unsigned first = __shfl_sync(whole_warp, own == 0 && takers != 0 ? atomicAdd(&count, __popc(takers)) : 0, 0);
  return first + __popc(takers & ((1U << own) - 1));
}

__global__ void __launch_bounds__(wide_block) screen_kernel(const __grid_constant__ Job job) {
  const std::uint32_t place = tiled_place(job, thread_index());
  bool is_bright = false, is_inner = false;
  if (place < job.count) {
    const PixelLanes pixel = pixel_at(job, place);
    if (job.targets.acceptance != nullptr) job.targets.acceptance[place] = acceptance(job.scene, pixel);
    if (job.targets.slots != nullptr) job.targets.slots_used[place] = 0;
    if (job.bright != nullptr) {
      job.targets.image[place] = 0;
      is_bright = may_be_bright(job.scene, pixel);
      is_inner = is_bright && may_be_bright(job.scene, pixel, 1, inner_tube);
    }
  }
  if (!__any_sync(whole_warp, is_bright)) return;
  const std::uint32_t from_front = take_number(job.bright->inner, is_inner);
  const std::uint32_t from_back = take_number(job.bright->outer, is_bright && !is_inner);
  if (is_bright) job.bright->places()[is_inner ? from_front : job.count - 1 - from_back] = place;
}

/// The place of the i-th pixel that is summed, or at least Job::count if there is none.
__device__ std::uint32_t summed_place(const Job& job, std::uint32_t i) {
  BrightList* const list = job.bright;
  if (list == nullptr) return tiled_place(job, i);
  if (i >= list->inner + list->outer) return job.count;
  return list->places()[i < list->inner ? i : job.count - 1 - (i - list->inner)];
}

template <class F>
__device__ __forceinline__ void with_own_pixel(const Job& job, const F& sum) {
  const std::uint32_t place = summed_place(job, thread_index());
  if (place < job.count) sum(pixel_at(job, place));
}

/// Blocks on a multiprocessor, as measured. Derivatives need all of a thread's 255 registers. The long loops of the
/// other profiles gain more from further warps than they lose by spilling.
template <Profile Kind, Output Wanted>
constexpr int resident_blocks = Wanted == Output::gradient || Wanted == Output::curvatures ? 4
                                : Kind == Profile::gaussian                                ? 8
                                                                                           : 12;

/// `stride` is that of PixelLanes. Threads without a pixel stay with their warp, whose shuffles need them.
template <class F>
__device__ __forceinline__ void with_shared_pixel(const Job& job, int stride, const F& sum) {
  const std::uint32_t place = summed_place(job, stride == 1 ? thread_index() : thread_index() / 4);
  if (!__any_sync(whole_warp, place < job.count)) return;
  PixelLanes pixel = pixel_at(job, place < job.count ? place : 0);
  pixel.live = place < job.count;
  pixel.stride = stride;
  pixel.corner = stride == 1 ? 0 : threadIdx.x % 4;
  sum(pixel);
}

template <Profile Kind, Output Wanted, bool WithAtoms>
__global__ void __launch_bounds__(narrow_block, resident_blocks<Kind, Wanted>)
    band_kernel(const __grid_constant__ Job job, int stride) {
  with_shared_pixel(
      job, stride, [&](const PixelLanes& pixel) { sum_bands<Kind, Wanted, WithAtoms>(job.scene, job.targets, pixel); });
}

__global__ void __launch_bounds__(narrow_block, 12) pooled_kernel(const __grid_constant__ Job job, int stride) {
  with_shared_pixel(job, stride,
                    [&](const PixelLanes& pixel) { sum_pooled_image<narrow_block>(job.scene, job.targets, pixel); });
}

/// With four threads to a pixel, a warp's steps are more alike and the last wave of blocks is shorter. But a pixel's
/// scale slots take only one writer.
template <Profile Kind, Output Wanted, bool WithAtoms>
void launch(BandPass<Kind, Wanted, WithAtoms> /*pass*/, Stream stream, const Job& job) {
  const int stride = job.scene.oversample % 2 == 0 && job.targets.slots == nullptr ? 2 : 1;
  const unsigned blocks = blocks_for(padded_count(job) * stride * stride, narrow_block);
  const bool is_pooled = Wanted == Output::image && job.scene.pools_segments && job.targets.slots == nullptr;
  auto* const kernel = is_pooled ? pooled_kernel : band_kernel<Kind, Wanted, WithAtoms>;
  kernel<<<blocks, narrow_block, 0, stream>>>(job, stride);
}

__global__ void __launch_bounds__(2 * narrow_block, 3) plain_kernel(const __grid_constant__ Job job) {
  with_own_pixel(job, [&](const PixelLanes& pixel) { sum_plain_pass(job.scene, job.targets, pixel); });
}

__global__ void __launch_bounds__(narrow_block) jet_kernel(const __grid_constant__ Job job) {
  with_own_pixel(job, [&](const PixelLanes& pixel) {
    sum_jet_pass(job.scene, job.targets, pixel, job.scene.pass[1 + blockIdx.y]);
  });
}

/// Each warp sums one leaf.
__global__ void __launch_bounds__(wide_block)
    leaf_kernel(const __grid_constant__ Job job, const __grid_constant__ LikelihoodSettings settings,
                LeafOutputs outputs) {
  static_assert(leaf_pixels == 32);
  const Scene& scene = job.scene;
  const Targets& targets = job.targets;
  const std::size_t place = thread_index();
  const std::size_t leaf = place / leaf_pixels;
  if (leaf >= outputs.leaves) return;
  const bool is_first = threadIdx.x % 32 == 0;
  const ObservedPixel observed =
      place < job.count ? outputs.observations[targets.first_pixel + place] : ObservedPixel{};
  const bool counts = observed.weight != 0;
  const PixelLikelihood pixel = likelihood_of(observed, counts ? targets.image[place] : 0, settings.readout_variance);
  const auto gradient_term = [&](int p) {
    return counts ? pixel.slope * targets.derivatives[place * scene.derivatives + p] : 0;
  };
  const auto put = [&](int column, double value) {
    const double sum = warp_sum(value);
    if (is_first) outputs.sums[leaf * (leaf_sum::derivatives + scene.derivatives) + column] = sum;
  };
  put(leaf_sum::target, pixel.value);
  put(leaf_sum::bad_variances, pixel.is_bad ? 1 : 0);
  for (int p = 0; p < scene.derivatives; ++p) put(leaf_sum::derivatives + p, gradient_term(p));

  std::int32_t terms = 0;
  const auto put_term = [&](std::int32_t key, double gradient, double hessian) {
    const KeyedTerm term{key, 0, warp_sum(gradient), warp_sum(hessian)};
    if (is_first && terms < settings.terms_per_leaf) outputs.terms[terms * outputs.leaves + leaf] = term;
    ++terms;
  };
  constexpr std::int32_t none = 0x7FFFFFFF;
  const auto warp_least = [](std::int32_t key) {
    for (int step = 16; step > 0; step /= 2) key = ::min(key, __shfl_xor_sync(whole_warp, key, step));
    return key;
  };

  const std::int32_t used = counts && targets.slots != nullptr ? targets.slots_used[place] : 0;
  for (std::int32_t last = -1; targets.slots != nullptr;) {
    ScaleSlot next{none, 0};
    for (std::int32_t j = 0; j < ::min(used, scene.scale_slots); ++j) {
      const ScaleSlot slot = targets.slots[place * scene.scale_slots + j];
      if (slot.key > last && slot.key < next.key) next = slot;
    }
    last = warp_least(next.key);
    if (last == none) break;
    const double value = next.key == last ? next.value : 0;
    put_term(last, pixel.slope * value, pixel.bend * value * value);
  }

  std::int32_t panel =
      counts && settings.panel_parameters > 0 ? address_of(scene, targets.first_pixel + place).panel : none;
  for (std::int32_t next = warp_least(panel); next != none; next = warp_least(panel)) {
    for (std::int32_t j = 0; j < settings.panel_parameters; ++j) {
      put_term(settings.first_panel_key + j + next * settings.panel_parameters,
               panel == next ? gradient_term(settings.panel_columns[j]) : 0, 0);
    }
    if (panel == next) panel = none;
  }

  put(leaf_sum::overflows, used > scene.scale_slots || terms > settings.terms_per_leaf ? 1 : 0);
  if (is_first && settings.terms_per_leaf > 0) outputs.terms[leaf].in_leaf = ::min(terms, settings.terms_per_leaf);
}

}  // namespace

void Pixels::cuda(Stream stream, const Params& params, In<std::byte> beam, In<std::byte> crystal,
                  In<PlacedPanel> panels, In<std::int32_t> rows, In<std::byte> structure_factors,
                  In<double> scale_factors, In<ListedPixel> list, In<ObservedPixel> observations, Out<double> image,
                  Out<double> derivatives, Out<double> curvatures, Out<double> means, Out<double> acceptance,
                  Out<double> leaf_sums, Out<KeyedTerm> leaf_terms, Scratch<std::byte> scratch) {
  const Settings& settings = params.settings;
  const std::size_t count = params.count;
  const ScratchLayout layout(params, count);
  const Job job{
      {settings,
       {beam.data, crystal.data, panels.data, rows.data, structure_factors.data, scale_factors.data, list.data}},
      layout.complete(params,
                      {params.first, image.data, derivatives.data, curvatures.data, means.data, acceptance.data},
                      scratch.data),
      params.count,
      settings.screens_pixels ? reinterpret_cast<BrightList*>(scratch.data + layout.bright) : nullptr,
      list.empty() && settings.panel_width >= 4 * tile_width ? blocks_for(settings.panel_width, tile_width) : 0};
  const std::size_t threads = padded_count(job);

  if (settings.screens_pixels) {
    fill_with_zeros(stream, Out<BrightList>{job.bright, 1});
    fill_with_zeros(stream, Out<double>{job.targets.derivatives, count * settings.derivatives});
    fill_with_zeros(stream, curvatures);
    fill_with_zeros(stream, means);
  }
  if (settings.screens_pixels || settings.scale_slots > 0 || !acceptance.empty()) {
    screen_kernel<<<blocks_for(threads, wide_block), wide_block, 0, stream>>>(job);
  }
  if (settings.has_spot_pass) {
    launch_spot_path(stream, job.scene, crystal.data, job.targets, job.count);
  } else if (settings.has_band_pass) {
    each_band_pass(settings, job.targets, [&](auto pass, const Targets& targets) {
      launch(pass, stream, {job.scene, targets, job.count, job.bright, job.tiles_across});
    });
  } else {
    plain_kernel<<<blocks_for(threads, 2 * narrow_block), 2 * narrow_block, 0, stream>>>(job);
  }
  if (settings.passes > 1 && !settings.has_band_curvatures && !settings.has_spot_pass) {
    jet_kernel<<<dim3(blocks_for(threads, narrow_block), settings.passes - 1), narrow_block, 0, stream>>>(job);
  }
  if (!leaf_sums.empty()) {
    const LeafOutputs outputs{observations.data, leaf_sums.data, leaf_terms.data, blocks_for(count, leaf_pixels)};
    leaf_kernel<<<blocks_for(count, wide_block), wide_block, 0, stream>>>(job, params.likelihood, outputs);
  }
}

}  // namespace ewald::diffraction
