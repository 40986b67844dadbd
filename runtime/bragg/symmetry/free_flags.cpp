#include "runtime/bragg/symmetry/free_flags.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "runtime/bragg/symmetry/rotations.hpp"

namespace ewald::bragg {
namespace {

constexpr double twin_obliquity = 3;  // Degrees.
constexpr int flag_count = 20;

}  // namespace

FreeFlags::FreeFlags(const model::SpaceGroup& group, const model::UnitCell& cell, std::span<const KnownFlag> known)
    : group_(group), rotations_(lattice_rotations(group, group.symmetrized(cell), twin_obliquity)) {
  for (const auto& [hkl, flag] : known) {
    of_reflections_.emplace(group.reduce(hkl).hkl, flag);
    of_lattice_.emplace(in_lattice(hkl), flag);
    values_.push_back(flag);
  }
  if (!known.empty()) return;
  values_.resize(flag_count);
  std::iota(values_.begin(), values_.end(), 0);
}

model::Miller FreeFlags::in_lattice(const model::Miller& hkl) const {
  model::Miller greatest = hkl;
  for (const Mat3& rotation : rotations_) {
    const Vec3 image = model::to_vector(hkl) * rotation;
    greatest = std::max({greatest, to_miller(image), to_miller(-image)});
  }
  return greatest;
}

int FreeFlags::of(const model::Miller& hkl) const {
  if (const auto own = of_reflections_.find(group_.reduce(hkl).hkl); own != of_reflections_.end()) return own->second;
  const model::Miller unique = in_lattice(hkl);
  if (const auto related = of_lattice_.find(unique); related != of_lattice_.end()) return related->second;
  // Users' models depend on this hash: it must never change.
  std::uint64_t hash = 0;
  for (const int index : unique) {
    hash = (hash + static_cast<std::uint32_t>(index) + 1) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 32) * 0xBF58476D1CE4E5B9;
    hash ^= hash >> 29;
  }
  return values_[hash % values_.size()];
}

}  // namespace ewald::bragg
