// On a core, each SIMD lane holds a pixel. A chunk of pixels is screened first, and the bright ones packed into
// vectors.
#include "codelets/diffraction/pixels.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "codelets/diffraction/band_passes.hpp"
#include "codelets/diffraction/leaf_sums.hpp"
#include "codelets/diffraction/spot_path.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codelets/diffraction/pixels.cpp"
#include <hwy/foreach_target.h>
// The rest is compiled once for each target.
#include <hwy/contrib/math/math-inl.h>

#include "codelets/core/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewald::diffraction::HWY_NAMESPACE {
namespace {

namespace op = hwy::HWY_NAMESPACE;

// clang-format off
#include "codelets/diffraction/lanes_simd.inc"
#include "codelets/diffraction/formulas.inc"
// clang-format on

/// Calls visit(pixels) on vectors of the pixels at these places, starting a new vector where the panel changes.
template <class F>
EWALD_INLINE void each_vector(const Scene& scene, const Targets& targets, const std::uint32_t* places,
                              std::uint32_t count, const F& visit) {
  for (std::uint32_t next = 0; next < count;) {
    PixelAddress address[lanes] = {};
    PixelLanes pixels{};
    int filled = 0;
    for (; filled < lanes && next < count; ++filled, ++next) {
      address[filled] = address_of(scene, targets.first_pixel + places[next]);
      if (address[filled].panel != address[0].panel) break;
      pixels.place[filled] = places[next];
    }
    std::fill(address + filled, address + lanes, address[0]);
    std::fill(pixels.place + filled, pixels.place + lanes, pixels.place[0]);
    pixels.panel = scene.panel + address[0].panel;
    pixels.fast = from_lanes([&](int i) { return address[i].fast; });
    pixels.slow = from_lanes([&](int i) { return address[i].slow; });
    pixels.live = {op::FirstN(RealTag(), filled)};
    visit(pixels);
  }
}

/// Calls visit(pixels, end of their line) on the first `count` places of a whole detector, taking every Stride-th.
template <std::uint32_t Stride, class F>
EWALD_INLINE void each_vector_of_lines(const Scene& scene, const Targets& targets, std::uint32_t count,
                                       const F& visit) {
  for (std::uint32_t next = 0; next < count;) {
    const PixelAddress start = address_of(scene, targets.first_pixel + next);
    const std::uint32_t length = std::min(count - next, scene.panel_width - start.fast);
    const std::uint32_t taken = (length + Stride - 1) / Stride;
    for (std::uint32_t done = 0; done < taken; done += lanes) {
      const std::uint32_t filled = std::min<std::uint32_t>(lanes, taken - done);
      PixelLanes pixels{scene.panel + start.panel,
                        mul_add(min(op::Iota(RealTag(), done), taken - 1.0), 1.0 * Stride, 1.0 * start.fast),
                        1.0 * start.slow,
                        {op::FirstN(RealTag(), filled)},
                        {}};
      for (std::uint32_t i = 0; i < lanes; ++i) pixels.place[i] = next + Stride * (done + std::min(i, filled - 1));
      visit(pixels, next + length);
    }
    next += length;
  }
}

template <Profile Kind, Output Wanted, bool WithAtoms>
HWY_NOINLINE HWY_FLATTEN void sum_band_pass(BandPass<Kind, Wanted, WithAtoms> /*pass*/, const Scene& scene,
                                            const Targets& targets, const PixelLanes& pixels) {
  sum_bands<Kind, Wanted, WithAtoms>(scene, targets, pixels);
}

HWY_NOINLINE HWY_FLATTEN void sum_plain(const Scene& scene, const Targets& targets, const PixelLanes& pixels) {
  sum_plain_pass(scene, targets, pixels);
}

HWY_NOINLINE void sum_jets(const Scene& scene, const Targets& targets, const PixelLanes& pixels) {
  for (int p = 1; p < scene.passes; ++p) sum_jet_pass(scene, targets, pixels, scene.pass[p]);
}

HWY_NOINLINE void store_acceptance(const Scene& scene, const Targets& targets, const PixelLanes& pixels) {
  store(pixels, targets.acceptance, 1, acceptance(scene, pixels));
}

EWALD_INLINE void sum_passes(const Scene& scene, const Targets& targets, const PixelLanes& pixels) {
  if (scene.has_band_pass) {
    each_band_pass(scene, targets, [&](auto pass, const Targets& own) { sum_band_pass(pass, scene, own, pixels); });
  } else {
    sum_plain(scene, targets, pixels);
  }
  if (scene.passes > 1 && !scene.has_band_curvatures) sum_jets(scene, targets, pixels);
}

HWY_NOINLINE HWY_FLATTEN Mask screen(const Scene& scene, const PixelLanes& pixels, int run, double tube = 1) {
  return may_be_bright(scene, pixels, run, tube);
}

/// Lists the places of a whole detector that screening leaves when it takes them in runs. Returns how many.
std::uint32_t screen_runs(const Scene& scene, const Targets& targets, std::uint32_t count, std::uint32_t* places) {
  constexpr std::uint32_t run = 6;  // Longer runs are fewer, but so wide that more of them pass.
  std::uint32_t left = 0;
  each_vector_of_lines<run>(scene, targets, count, [&](const PixelLanes& pixels, std::uint32_t end) {
    each_lane(screen(scene, pixels, run), [&](int i) {
      for (std::uint32_t place = pixels.place[i]; place < std::min(pixels.place[i] + run, end); ++place) {
        places[left++] = place;
      }
    });
  });
  return left;
}

void put_fringes_last(const Scene& scene, const Targets& targets, std::uint32_t count, std::uint32_t* places) {
  std::uint32_t fringe[Pixels::chunk_pixels];
  std::uint32_t inner = 0, outer = 0;
  each_vector(scene, targets, places, count, [&](const PixelLanes& pixels) {
    const Mask is_inner = screen(scene, pixels, 1, inner_tube);
    each_lane(is_inner, [&](int i) { places[inner++] = pixels.place[i]; });
    each_lane(pixels.live && !is_inner, [&](int i) { fringe[outer++] = pixels.place[i]; });
  });
  std::copy_n(fringe, outer, places + inner);
}

void list_by_panel(const ListedPixel* list, std::uint32_t count, std::uint32_t* places) {
  const auto by_panel = [list](std::uint32_t a, std::uint32_t b) {
    return list[a].panel != list[b].panel ? list[a].panel < list[b].panel : a < b;
  };
  for (std::uint32_t i = 0; i < count; ++i) places[i] = i;
  if (!std::is_sorted(places, places + count, by_panel)) std::sort(places, places + count, by_panel);
}

}  // namespace

/// `places` has room for `count` numbers.
void sum_chunk(const Scene& scene, const Targets& targets, std::uint32_t count, std::uint32_t* places) {
  if (scene.list != nullptr) list_by_panel(scene.list + targets.first_pixel, count, places);
  const bool sums_all = !scene.screens_pixels && !scene.has_spot_pass;
  const auto unscreened = [&](const PixelLanes& pixels, std::uint32_t /*end*/ = 0) {
    if (targets.acceptance != nullptr) store_acceptance(scene, targets, pixels);
    if (sums_all) sum_passes(scene, targets, pixels);
  };
  if (targets.acceptance != nullptr || sums_all) {
    if (scene.list == nullptr) each_vector_of_lines<1>(scene, targets, count, unscreened);
    if (scene.list != nullptr) each_vector(scene, targets, places, count, unscreened);
  }
  if (!scene.screens_pixels) return;

  if (scene.list == nullptr) count = screen_runs(scene, targets, count, places);
  std::uint32_t bright = 0;
  each_vector(scene, targets, places, count, [&](const PixelLanes& pixels) {
    each_lane(screen(scene, pixels, 1), [&](int i) { places[bright++] = pixels.place[i]; });
  });
  put_fringes_last(scene, targets, bright, places);
  each_vector(scene, targets, places, bright, [&](const PixelLanes& pixels) { sum_passes(scene, targets, pixels); });
}

}  // namespace ewald::diffraction::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewald::diffraction {
namespace {

void clear(const Scene& scene, const Targets& targets, std::size_t count) {
  if (targets.slots != nullptr) std::fill_n(targets.slots_used, count, 0);
  if (!scene.screens_pixels && !scene.has_spot_pass) return;
  std::fill_n(targets.image, count, 0.0);
  std::fill_n(targets.derivatives, count * scene.derivatives, 0.0);
  std::fill_n(targets.curvatures, count * scene.curvatures, 0.0);
  if (targets.means != nullptr) std::fill_n(targets.means, count * 4, 0.0);
}

}  // namespace

HWY_EXPORT(sum_chunk);

void Pixels::cpu(const Params& params, In<std::byte> beam, In<std::byte> crystal, In<PlacedPanel> panels,
                 In<std::int32_t> rows, In<std::byte> structure_factors, In<double> scale_factors, In<ListedPixel> list,
                 In<ObservedPixel> observations, Out<double> image, Out<double> derivatives, Out<double> curvatures,
                 Out<double> means, Out<double> acceptance, Out<double> leaf_sums, Out<KeyedTerm> leaf_terms,
                 Scratch<std::byte> scratch) {
  const Scene scene(params.settings, {beam.data, crystal.data, panels.data, rows.data, structure_factors.data,
                                      scale_factors.data, list.data});
  const ScratchLayout layout(params, std::min(params.count, chunk_pixels));
  const LeafOutputs leaves{observations.data, leaf_sums.data, leaf_terms.data,
                           (params.count + leaf_pixels - 1) / leaf_pixels};
  for (std::uint32_t first = 0; first < params.count; first += chunk_pixels) {
    const std::uint32_t count = std::min(chunk_pixels, params.count - first);
    const auto part = [&](Out<double> whole) {
      return whole.empty() ? nullptr : whole.data + whole.size / params.count * first;
    };
    const Targets targets = layout.complete(
        params, {params.first + first, part(image), part(derivatives), part(curvatures), part(means), part(acceptance)},
        scratch.data);
    clear(scene, targets, count);
    HWY_DYNAMIC_DISPATCH(sum_chunk)
    (scene, targets, count, reinterpret_cast<std::uint32_t*>(scratch.data + layout.bright));
    if (scene.has_spot_pass) sum_spot_path(scene, crystal.data, targets, count);
    if (!leaf_sums.empty()) sum_likelihood(scene, params.likelihood, targets, count, leaves, first / leaf_pixels);
  }
}

}  // namespace ewald::diffraction
#endif
