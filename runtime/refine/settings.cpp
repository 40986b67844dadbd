#include "runtime/refine/settings.hpp"

#include <fmt/core.h>

#include <string_view>

#include "runtime/model/require.hpp"

namespace ewald::refine {

using model::require_within;

void Settings::validate() const {
  if (box_size != 0) require_within("the box size", box_size, 3, max_box_edge);
  if (oversample != 0) require_within("the oversampling", oversample, 1, 16);
  require_within("the number of sensor layers", layer_count(), 1, 32);
  require_within("the number of mosaic blocks", block_count(), 0, 1000);
  if (block_count() % 2 != 0)
    throw InputError(fmt::format("the number of mosaic blocks is {}, but must be even", block_count()));
  require_within("the number of energies", line_count(), 1, 1000);
  require_within("the number of lines in the spectrum", static_cast<double>(spectrum.size()), 0, 10'000);
  if (domain_size) require_within("the domain size in Å", *domain_size, 30, 1e5);
  if (mosaic_spread_deg) require_within("the mosaic spread in degrees", *mosaic_spread_deg, 1e-4, 3);
  if (bandwidth) require_within("the bandwidth", *bandwidth, 1e-7, 0.05);
  if (divergence_mrad) {
    if (is_sampled()) throw InputError("the sampled model has no divergence; leave out the settings of its sampling");
    for (const double angle : *divergence_mrad) require_within("the divergence in mrad", angle, 1e-3, 20);
  }
  if (cell) cell->validate();
  for (const double sigma : restraints.sigmas) {
    if (sigma != 0) require_within("a restraint", sigma, 1e-9, 100);
  }
  if (read_noise) require_within("the read noise in photons", *read_noise, 0.01, 1e4);
  require_within("the most evaluations", most_evaluations, 1, 1e6);
  require_within("the share of free shoeboxes", free_share, 0, 0.9);
  bragg::Settings{.masks = masks}.validate();
}

}  // namespace ewald::refine
