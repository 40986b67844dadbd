// The path for a continuous mosaic, on which each pixel adds up the few spots that reach it. Pixels calls it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/diffraction/scene.hpp"

namespace ewald::diffraction {

/// On a core. The targets start at zero.
void sum_spot_path(const Scene& scene, const std::byte* crystal, const Targets& targets, std::uint32_t count);
void launch_spot_path(Stream stream, const Scene& scene, const std::byte* crystal, const Targets& targets,
                      std::uint32_t count);

}  // namespace ewald::diffraction
