#include "codelets/diffraction/leaf_sums.hpp"

#include <algorithm>

#include "codelets/diffraction/scalar.hpp"

namespace ewald::diffraction {
namespace {

/// The keyed terms of one leaf.
class LeafTerms {
 public:
  LeafTerms(KeyedTerm* first, std::size_t stride, std::int32_t room) : first_(first), stride_(stride), room_(room) {
    if (room > 0) *first = {};
  }

  /// Returns false if there is no room.
  bool add(std::int32_t key, double gradient, double hessian) {
    std::int32_t& count = first_->in_leaf;
    std::int32_t j = 0;
    while (j < count && first_[j * stride_].key != key) ++j;
    if (j == room_) return false;
    KeyedTerm& term = first_[j * stride_];
    if (j == count) {
      term = {key, 0, 0, 0};
      count = j + 1;
    }
    term.gradient += gradient;
    term.hessian += hessian;
    return true;
  }

 private:
  KeyedTerm* first_;
  std::size_t stride_;
  std::int32_t room_;
};

/// Returns whether everything found room.
bool add_keyed_terms(const Scene& scene, const LikelihoodSettings& settings, const Targets& targets, std::size_t place,
                     const PixelLikelihood& pixel, LeafTerms& terms) {
  bool fits = true;
  if (targets.slots != nullptr) {
    if (targets.slots_used[place] > scene.scale_slots) return false;
    for (std::int32_t j = 0; j < targets.slots_used[place]; ++j) {
      const ScaleSlot& slot = targets.slots[place * scene.scale_slots + j];
      fits &= terms.add(slot.key, pixel.slope * slot.value, pixel.bend * slot.value * slot.value);
    }
  }
  for (std::int32_t j = 0; j < settings.panel_parameters; ++j) {
    const std::uint32_t panel = scalar::address_of(scene, targets.first_pixel + place).panel;
    fits &= terms.add(settings.first_panel_key + j + panel * settings.panel_parameters,
                      pixel.slope * targets.derivatives[place * scene.derivatives + settings.panel_columns[j]], 0);
  }
  return fits;
}

}  // namespace

void sum_likelihood(const Scene& scene, const LikelihoodSettings& settings, const Targets& targets, std::uint32_t count,
                    const LeafOutputs& outputs, std::size_t first_leaf) {
  const int width = leaf_sum::derivatives + scene.derivatives;
  for (std::uint32_t first = 0; first < count; first += leaf_pixels) {
    const std::size_t leaf = first_leaf + first / leaf_pixels;
    double* const sums = outputs.sums + leaf * width;
    std::fill_n(sums, width, 0.0);
    LeafTerms terms(settings.terms_per_leaf > 0 ? outputs.terms + leaf : nullptr, outputs.leaves,
                    settings.terms_per_leaf);
    for (std::size_t place = first; place < std::min(count, first + leaf_pixels); ++place) {
      const ObservedPixel& observed = outputs.observations[targets.first_pixel + place];
      if (observed.weight == 0) continue;
      const PixelLikelihood pixel = likelihood_of(observed, targets.image[place], settings.readout_variance);
      sums[leaf_sum::target] += pixel.value;
      sums[leaf_sum::bad_variances] += pixel.is_bad ? 1 : 0;
      for (int p = 0; p < scene.derivatives; ++p) {
        sums[leaf_sum::derivatives + p] += pixel.slope * targets.derivatives[place * scene.derivatives + p];
      }
      if (!add_keyed_terms(scene, settings, targets, place, pixel, terms)) sums[leaf_sum::overflows] = 1;
    }
  }
}

}  // namespace ewald::diffraction
