#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace ewald::bragg {

/// The normal equations of some hundred unknowns, of which each equation has a few.
class DenseEquations {
 public:
  struct Entry {
    int unknown;
    double factor;
  };

  explicit DenseEquations(int unknowns)
      : unknowns_(unknowns), values_(std::size_t{1} * unknowns * (unknowns + 3) / 2) {}

  /// The lower triangle by rows, and then the right-hand side.
  std::span<double> values() { return values_; }
  /// The entries are of different unknowns.
  void add(std::span<const Entry> row, double target, double sigma);
  /// Zeros if the equations do not determine the unknowns.
  std::vector<double> solve() const;

 private:
  static std::size_t place(std::size_t row, std::size_t column) { return row * (row + 1) / 2 + column; }

  int unknowns_;
  std::vector<double> values_;
};

}  // namespace ewald::bragg
