#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/diffraction/keyed_sums.hpp"
#include "codelets/diffraction/likelihood.hpp"
#include "codelets/diffraction/scene.hpp"

namespace ewald::diffraction {

/// Everything that is asked about a run of consecutive pixels, which starts at a whole leaf. The inputs are the whole
/// shot's and the outputs the run's own. An output that is left out is not computed, or if the likelihood needs it,
/// lives only in the scratch buffer. With observations, `leaf_sums` and `leaf_terms` get each leaf's sums.
struct Pixels {
  static constexpr char name[] = "diffraction.pixels";
  /// A core works on this many pixels at a time, and needs scratch memory only for those.
  static constexpr std::uint32_t chunk_pixels = 128 * leaf_pixels;
  struct Params {
    Settings settings;
    LikelihoodSettings likelihood;
    std::uint32_t first, count;
    Cost cost_of_one;
    bool keeps_image, keeps_derivatives;
  };
  static Cost cost(const Params& params) { return params.cost_of_one * params.count; }

  static void cpu(const Params& params, In<std::byte> beam, In<std::byte> crystal, In<PlacedPanel> panels,
                  In<std::int32_t> rows, In<std::byte> structure_factors, In<double> scale_factors,
                  In<ListedPixel> list, In<ObservedPixel> observations, Out<double> image, Out<double> derivatives,
                  Out<double> curvatures, Out<double> means, Out<double> acceptance, Out<double> leaf_sums,
                  Out<KeyedTerm> leaf_terms, Scratch<std::byte> scratch);
  static void cuda(Stream stream, const Params& params, In<std::byte> beam, In<std::byte> crystal,
                   In<PlacedPanel> panels, In<std::int32_t> rows, In<std::byte> structure_factors,
                   In<double> scale_factors, In<ListedPixel> list, In<ObservedPixel> observations, Out<double> image,
                   Out<double> derivatives, Out<double> curvatures, Out<double> means, Out<double> acceptance,
                   Out<double> leaf_sums, Out<KeyedTerm> leaf_terms, Scratch<std::byte> scratch);
};

/// Where things lie in the scratch buffer of a task that works on `pixels` at a time.
struct ScratchLayout {
  ScratchLayout(const Pixels::Params& params, std::size_t pixels)
      : derivatives(image + (params.keeps_image ? 0 : pixels * sizeof(double))),
        slots(derivatives + (params.keeps_derivatives ? 0 : pixels * params.settings.derivatives * sizeof(double))),
        slots_used(slots + pixels * params.settings.scale_slots * sizeof(ScaleSlot)),
        bright(slots_used + (params.settings.scale_slots == 0 ? 0 : pixels * sizeof(std::int32_t))),
        bytes(bright + (pixels + 2) * sizeof(std::uint32_t)) {}

  /// Points the targets that have no output of their own into the scratch buffer.
  Targets complete(const Pixels::Params& params, Targets targets, std::byte* scratch) const {
    if (!params.keeps_image) targets.image = reinterpret_cast<double*>(scratch + image);
    if (!params.keeps_derivatives) targets.derivatives = reinterpret_cast<double*>(scratch + derivatives);
    if (params.settings.scale_slots > 0) {
      targets.slots = reinterpret_cast<ScaleSlot*>(scratch + slots);
      targets.slots_used = reinterpret_cast<std::int32_t*>(scratch + slots_used);
    }
    return targets;
  }

  std::size_t image = 0;
  std::size_t derivatives, slots, slots_used;
  std::size_t bright;  // Two counts, then the places of the pixels that screening left.
  std::size_t bytes;
};

}  // namespace ewald::diffraction
