#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "codelets/grid/pairs.hpp"
#include "runtime/grid/problem.hpp"

namespace ewald::grid {

/// Every kind's basis, checked and reduced to primitives with their non-zero weights.
struct BasisTables {
  struct Set {
    int first_primitive;
    int primitives;
    int range;  // In `ranges`.
  };
  struct Kind {
    int first_set;
    int sets;
    int functions;
  };
  struct DegreeRange {
    int lmin, lmax;
    bool operator==(const DegreeRange&) const = default;
  };

  /// Throws InputError.
  explicit BasisTables(std::span<const BasisSet> basis_sets);

  std::vector<Kind> kinds;
  std::vector<Set> sets;
  std::vector<DegreeRange> ranges;  // Each only once.
  std::vector<Primitive> primitives;
  std::vector<std::int32_t> starts;
  std::vector<Weight> weights;

 private:
  void add_primitive(const BasisSet& basis, std::size_t set, int exponent);
};

}  // namespace ewald::grid
