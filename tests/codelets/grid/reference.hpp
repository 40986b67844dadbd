// Collocation and integration from their definitions, one point at a time. It shares no code with the kernels.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "tests/codelets/grid/samples.hpp"

namespace ewald::grid::reference {

using Vector = std::array<double, 3>;
using Powers = std::array<int, 3>;

/// All of at most this degree, in the order of a basis set's columns.
std::vector<Powers> powers_up_to(int degree);

struct GridPoint {
  std::size_t offset;
  Vector r;
};

struct Integrals {
  std::vector<double> hab, forces, virial;
};

class Task {
 public:
  Task(const Sample& sample, std::size_t index);

  /// Empty for a task that is too narrow.
  std::vector<GridPoint> points() const;
  double density(std::string_view function, const Vector& r) const;
  void integrate(bool tau, Integrals& sums) const;

  Vector centre{};
  double exponent = 0;

 private:
  struct Factor {
    int atom;
    const BasisSet* basis;
    int set, primitive;
    double exponent;
    Vector centre;
    std::vector<Powers> powers;

    double weight(int function, std::size_t power) const;
  };
  struct Values;

  std::size_t slot(int mu, int nu) const;
  void add_stepped_sphere(std::vector<GridPoint>& points) const;
  void add_true_sphere(std::vector<GridPoint>& points) const;
  void add_point(const Powers& lattice_point, std::vector<GridPoint>& points) const;

  const Sample& sample_;
  std::size_t index_;
  const Level& level_;
  Factor a_, b_;
  std::vector<double> density_;  // [power of a][power of b]
};

Grids collocate(const Sample& sample, std::string_view function);
Integrals integrate(const Sample& sample, bool tau);

}  // namespace ewald::grid::reference
