// Which measurements of one frame the spots of another lattice have spoilt.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/bragg/frame.hpp"

namespace ewald::bragg {

struct ClosePair {
  std::uint32_t first, second;
  double distance;  // In pixels.
};
/// The reflections whose discs meet.
std::vector<ClosePair> find_close_pairs(std::span<const Reflection> reflections, const Radii& radii);

/// For each reflection, whether a neighbour of another crystal adds a part of a sigma to its fit. Most neighbours are
/// too faint for that, so this keeps far more than a test of distances would.
std::vector<bool> find_overlaps(const FrameResult& frame, const Settings& settings);

}  // namespace ewald::bragg
