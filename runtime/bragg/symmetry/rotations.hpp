// A group of rotations by its multiplication table. Indices transform as the row vector hkl * rotation.
#pragma once

#include <algorithm>
#include <bitset>
#include <cmath>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "runtime/model/symmetry.hpp"

namespace ewald::bragg {

inline constexpr std::size_t max_rotations = 24;
using Subgroup = std::bitset<max_rotations>;

/// Centred cells bring thirds, which are rounded.
inline bool is_same(const Mat3& a, const Mat3& b) { return dot(a - b, a - b) < 1e-9; }
inline bool is_whole(Vec3 v) { return dot(v - rounded(v), v - rounded(v)) < 1e-6; }
inline model::Miller to_miller(Vec3 v) {
  const Vec3 whole = rounded(v);
  return {static_cast<int>(whole.x), static_cast<int>(whole.y), static_cast<int>(whole.z)};
}

/// Whether the two sets of axes, as rows, span one lattice.
inline bool is_one_lattice(const Mat3& a, const Mat3& b) {
  const Mat3 change = a * inverse(b);
  return std::ranges::all_of(change.row, is_whole) && std::abs(std::abs(determinant(change)) - 1) < 1e-6;
}

/// The group's rotations, and those by which the cell's lattice can be indexed otherwise within an obliquity.
inline std::vector<Mat3> lattice_rotations(const model::SpaceGroup& group, const model::UnitCell& cell,
                                           double obliquity) {
  std::vector<Mat3> all = group.rotations();
  for (const Mat3& other : group.alternative_indexings(cell, obliquity)) {
    for (const Mat3& rotation : group.rotations()) all.push_back(other * rotation);
  }
  return all;
}

/// Such as "k,h,-l".
inline std::string name_of(const Mat3& rotation) {
  std::string name;
  for (int column = 0; column < 3; ++column) {
    std::string index;
    for (int row = 0; row < 3; ++row) {
      const double factor = rotation.row[row][column];
      if (factor == 0) continue;
      if (factor < 0 || !index.empty()) index += factor < 0 ? '-' : '+';
      if (std::abs(factor) != 1) index += std::to_string(std::lround(std::abs(factor)));
      index += "hkl"[row];
    }
    name += (column > 0 ? "," : "") + index;
  }
  return name;
}

class Rotations {
 public:
  explicit Rotations(std::vector<Mat3> all) : all_(std::move(all)), identity_(find(Mat3{})), inverses_(size()) {
    for (std::size_t a = 0; a < size(); ++a) {
      for (std::size_t b = 0; b < size(); ++b) {
        products_.push_back(find(all_[a] * all_[b]));
        if (products_.back() == identity_) inverses_[a] = b;
      }
    }
  }

  std::size_t size() const { return all_.size(); }
  const std::vector<Mat3>& matrices() const { return all_; }
  /// size() if it is none of them.
  std::size_t find(const Mat3& rotation) const {
    return std::ranges::find_if(all_, [&](const Mat3& own) { return is_same(own, rotation); }) - all_.begin();
  }
  std::size_t identity() const { return identity_; }
  std::size_t inverse_of(std::size_t a) const { return inverses_[a]; }
  std::size_t product(std::size_t a, std::size_t b) const { return products_[a * size() + b]; }
  /// The first of the two rotations that lead from one to the other.
  std::size_t between(std::size_t a, std::size_t b) const {
    return std::min(product(inverses_[a], b), product(inverses_[b], a));
  }

  /// The first of the products l a r, with l and r from the two subgroups.
  std::size_t first_of(const Subgroup& left, std::size_t a, const Subgroup& right) const {
    std::size_t first = a;
    for (std::size_t l = 0; l < size(); ++l) {
      for (std::size_t r = 0; r < size() && left[l]; ++r) {
        if (right[r]) first = std::min(first, product(product(l, a), r));
      }
    }
    return first;
  }
  Subgroup trivial() const { return Subgroup().set(identity_); }
  /// What the subgroup becomes when all indices are multiplied by the rotation.
  Subgroup conjugate(const Subgroup& subgroup, std::size_t by) const {
    Subgroup image;
    for (std::size_t i = 0; i < size(); ++i) image[product(product(inverses_[by], i), by)] = subgroup[i];
    return image;
  }

  /// Two elements generate any crystallographic group of rotations.
  std::vector<Subgroup> halves() const {
    std::vector<Subgroup> found;
    for (std::size_t a = 0; a < size(); ++a) {
      for (std::size_t b = a; b < size(); ++b) {
        const Subgroup own = generated_by(a, b);
        if (2 * own.count() == size() && std::ranges::find(found, own) == found.end()) found.push_back(own);
      }
    }
    return found;
  }

 private:
  Subgroup generated_by(std::size_t a, std::size_t b) const {
    Subgroup group, before;
    for (group.set(identity_); group != before;) {
      before = group;
      for (std::size_t i = 0; i < size(); ++i) {
        if (before[i]) group.set(product(i, a)).set(product(i, b));
      }
    }
    return group;
  }

  std::vector<Mat3> all_;
  std::size_t identity_;
  std::vector<std::size_t> inverses_, products_;
};

}  // namespace ewald::bragg
