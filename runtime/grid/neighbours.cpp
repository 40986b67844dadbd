#include "runtime/grid/neighbours.hpp"

#include <algorithm>
#include <cmath>

#include "codelets/core/periodic.hpp"
#include "runtime/grid/refuse.hpp"

namespace ewald::grid {
namespace {

constexpr double bins_in_range = 2;
constexpr double max_cells = 300;  // That the range crosses along an axis.
constexpr double max_bins = 1e9;   // From the origin to an atom.

}  // namespace

Neighbours::Neighbours(const System& system, double range) : system_(system), range_(range) {
  const Mat3 to_fractions = inverse(system.cell);
  const auto atoms = static_cast<int>(system.kinds.size());
  for (int i = 0; i < 3; ++i) {
    const double cells = range * length(to_fractions.column(i));
    if (cells > max_cells) refuse("the functions reach across {:.0f} cells, but the limit is {}", cells, max_cells);
    bins_[i] = static_cast<int>(std::clamp(bins_in_range / cells, 1.0, std::cbrt(atoms) + 1));
    reach_[i] = static_cast<int>(std::ceil(cells * bins_[i]));
  }
  members_.resize(std::size_t(bins_[0]) * bins_[1] * bins_[2]);
  for (int atom = 0; atom < atoms; ++atom) {
    const Vec3 fraction = position_of(atom) * to_fractions;
    Index& bin = bin_of_.emplace_back();
    for (int i = 0; i < 3; ++i) {
      if (std::abs(fraction[i] * bins_[i]) > max_bins)
        refuse("atom {} lies {:g} cells from the origin", atom, fraction[i]);
      bin[i] = static_cast<int>(std::floor(fraction[i] * bins_[i]));
    }
    members_[slot_of(bin)].push_back(atom);
  }
}

std::vector<Neighbour> Neighbours::from(int atom) const {
  std::vector<Neighbour> found;
  const Index& own = bin_of_[atom];
  for (int z = -reach_[2]; z <= reach_[2]; ++z) {
    for (int y = -reach_[1]; y <= reach_[1]; ++y) {
      for (int x = -reach_[0]; x <= reach_[0]; ++x) add_bin(atom, {own[0] + x, own[1] + y, own[2] + z}, found);
    }
  }
  std::ranges::stable_sort(found, {}, &Neighbour::atom);
  return found;
}

Vec3 Neighbours::position_of(int atom) const {
  const double* const position = &system_.positions[std::size_t{3} * atom];
  return {position[0], position[1], position[2]};
}

std::size_t Neighbours::slot_of(const Index& bin) const {
  return (std::size_t(wrap(bin[2], bins_[2])) * bins_[1] + wrap(bin[1], bins_[1])) * bins_[0] + wrap(bin[0], bins_[0]);
}

void Neighbours::add_bin(int atom, const Index& bin, std::vector<Neighbour>& found) const {
  for (const int other : members_[slot_of(bin)]) {
    if (other < atom || (!system_.periodic && bin != bin_of_[other])) continue;
    const auto cells = [&](int i) { return 1.0 * (bin[i] - bin_of_[other][i]) / bins_[i]; };
    const Vec3 offset = position_of(other) - position_of(atom) + Vec3{cells(0), cells(1), cells(2)} * system_.cell;
    if (dot(offset, offset) <= range_ * range_) found.push_back({other, offset});
  }
}

}  // namespace ewald::grid
