// Structure factors by direct summation. It shares only gemmi's tables with the density system.
#pragma once

#include "runtime/density/density.hpp"

namespace ewald::density::reference {

std::vector<std::complex<double>> direct_sum(const Structure& structure, std::span<const model::Miller> indices,
                                             std::optional<double> energy_ev = {});

/// Σ|F - expected| / Σ|expected|
double r_factor(std::span<const std::complex<double>> factors, std::span<const std::complex<double>> expected);

}  // namespace ewald::density::reference
