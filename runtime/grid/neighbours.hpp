// The atoms near an atom, from a grid of bins, in a time that does not grow with the cell.
#pragma once

#include <array>
#include <vector>

#include "runtime/grid/atoms.hpp"

namespace ewald::grid {

struct Neighbour {
  int atom;
  Vec3 offset;  // To it, or to one of its images.
};

class Neighbours {
 public:
  Neighbours(const System& system, double range);

  /// Those within the range that are not before `atom`, in their order. It is among them itself.
  std::vector<Neighbour> from(int atom) const;

 private:
  using Index = std::array<int, 3>;
  Vec3 position_of(int atom) const;
  std::size_t slot_of(const Index& bin) const;
  void add_bin(int atom, const Index& bin, std::vector<Neighbour>& found) const;

  const System& system_;
  double range_;
  Index bins_{}, reach_{};                 // In the cell, and within the range of one.
  std::vector<Index> bin_of_;              // Counted on past the cell's faces.
  std::vector<std::vector<int>> members_;  // Of each bin and its images.
};

}  // namespace ewald::grid
