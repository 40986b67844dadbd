#include "runtime/grid/basis_tables.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/grid/refuse.hpp"

namespace ewald::grid {
namespace {

void check_shapes(const BasisSet& basis, std::size_t kind) {
  const std::size_t sets = basis.lmax.size();
  const auto check = [&](const char* name, std::size_t size, std::size_t expected) {
    if (size != expected) refuse("basis/{}/{} has {} values, but must have {}", kind, name, size, expected);
  };
  if (basis.nsgf < 0 || basis.maxco < 0 || basis.maxpgf < 0) refuse("basis/{} has a negative size", kind);
  check("lmin", basis.lmin.size(), sets);
  check("npgf", basis.npgf.size(), sets);
  check("nsgf_set", basis.nsgf_set.size(), sets);
  check("first_sgf", basis.first_sgf.size(), sets);
  check("zet", basis.zet.size(), sets * basis.maxpgf);
  check("sphi", basis.sphi.size(), std::size_t(basis.nsgf) * basis.maxco);
}

void check_set(const BasisSet& basis, std::size_t kind, std::size_t set) {
  const auto check = [&](const char* name, int value, int most, const char* reason) {
    if (value < 0 || value > most) {
      refuse("basis/{}/{}[{}] is {}, but must be 0 to {} ({})", kind, name, set, value, most, reason);
    }
  };
  check("lmax", basis.lmax[set], max_angular_momentum, "the highest angular momentum that Ewald takes");
  check("lmin", basis.lmin[set], basis.lmax[set], "the set's lmax");
  check("npgf", basis.npgf[set], basis.maxpgf, "the columns of zet");
  check("npgf", basis.npgf[set], basis.maxco / monomial_count(basis.lmax[set]), "what the columns of sphi hold");
  check("first_sgf", basis.first_sgf[set], basis.nsgf, "the rows of sphi");
  check("nsgf_set", basis.nsgf_set[set], basis.nsgf - basis.first_sgf[set], "the rows of sphi from first_sgf on");
}

}  // namespace

BasisTables::BasisTables(std::span<const BasisSet> basis_sets) {
  // Exact for s shells, of which a density has one for each of its Gaussians.
  std::size_t exponents = 0;
  for (const BasisSet& basis : basis_sets) exponents += basis.zet.size();
  primitives.reserve(exponents);
  starts.reserve(3 * exponents);
  weights.reserve(2 * exponents);
  for (const BasisSet& basis : basis_sets) {
    const std::size_t kind = kinds.size();
    check_shapes(basis, kind);
    kinds.push_back({static_cast<int>(sets.size()), static_cast<int>(basis.lmax.size()), basis.nsgf});
    for (std::size_t set = 0; set < basis.lmax.size(); ++set) {
      check_set(basis, kind, set);
      const DegreeRange range{basis.lmin[set], basis.lmax[set]};
      const auto known = static_cast<std::size_t>(std::ranges::find(ranges, range) - ranges.begin());
      if (known == ranges.size()) ranges.push_back(range);
      sets.push_back({static_cast<int>(primitives.size()), basis.npgf[set], static_cast<int>(known)});
      for (int exponent = 0; exponent < basis.npgf[set]; ++exponent) add_primitive(basis, set, exponent);
    }
  }
}

void BasisTables::add_primitive(const BasisSet& basis, std::size_t set, int exponent) {
  const std::size_t kind = kinds.size() - 1;
  const int monomials = monomial_count(basis.lmax[set]);
  const int first = basis.first_sgf[set];
  const int end = first + basis.nsgf_set[set];
  const auto add_weight = [&](int function, int monomial) {
    if (monomial < monomial_count(basis.lmin[set] - 1)) return;
    const int column = exponent * monomials + monomial;
    const double value = basis.sphi[std::size_t(function) * basis.maxco + column];
    if (!std::isfinite(value)) refuse("basis/{}/sphi[{}][{}] is {}, but must be finite", kind, function, column, value);
    if (value != 0) weights.push_back({value, function, monomial});
  };
  const auto mark = [&] { starts.push_back(static_cast<std::int32_t>(weights.size())); };

  const double zeta = basis.zet[set * basis.maxpgf + exponent];
  if (!std::isfinite(zeta)) refuse("basis/{}/zet[{}][{}] is {}, but must be finite", kind, set, exponent, zeta);
  const auto by_monomial = static_cast<std::int32_t>(starts.size());
  primitives.push_back({zeta, by_monomial, by_monomial + monomials, first, end - first});
  for (int monomial = 0; monomial < monomials; ++monomial) {
    mark();
    for (int function = first; function < end; ++function) add_weight(function, monomial);
  }
  for (int function = first; function < end; ++function) {
    mark();
    for (int monomial = 0; monomial < monomials; ++monomial) add_weight(function, monomial);
  }
  mark();
}

}  // namespace ewald::grid
