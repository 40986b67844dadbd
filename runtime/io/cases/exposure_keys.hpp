// The keys of [beam] and [crystal] that say in physical units how much is exposed, and to how many photons.
#pragma once

#include <array>
#include <optional>

#include "runtime/io/text/toml_table.hpp"

namespace ewald::simulate {

/// The beam is an even rectangle, and the crystal a box with its edges along the beam's.
struct ExposureKeys {
  ExposureKeys(const TomlTable& beam, const TomlTable& crystal);

  std::optional<double> fluence_per_um2;
  std::optional<double> incident_photons;  // In one frame.
  std::optional<double> volume_um3;        // Of the crystal, in the beam.
};

}  // namespace ewald::simulate
