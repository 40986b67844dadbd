// The lattice of a sweep without a cell, whatever is wrong with its header.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/bragg/geometry/header_search.hpp"

namespace ewald::bragg {

/// Of a still or a sweep, the strongest first.
std::vector<Vec3> reciprocal_spots(const model::Experiment& experiment, std::vector<Chain> spots);

/// The sweep with a triclinic crystal, in the geometry that the `sample` of its spots refines. Waits.
std::optional<model::Experiment> index_without_symmetry(Engine& engine, const Pattern& sweep,
                                                        std::span<const Chain> sample,
                                                        const std::vector<Vec3>& likely_axes);

/// Whether a cell of another volume explains far more of the spots than `share`. Two lattices can have a part of their
/// points in common, the more easily if the beam centre is free. Waits.
bool has_better_lattice(Engine& engine, const Pattern& sweep, double primitive_volume, double share);

}  // namespace ewald::bragg
