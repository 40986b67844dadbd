#include "runtime/grid/shells.hpp"

#include <algorithm>
#include <cmath>

#include "codelets/core/linear.hpp"
#include "codelets/grid/monomials.hpp"
#include "runtime/grid/refuse.hpp"

namespace ewald::grid {
namespace {

constexpr std::size_t max_exponents = 1000;
constexpr std::size_t max_functions = 10000;

double factorial(int n) { return std::tgamma(n + 1); }
double binomial(int n, int k) { return factorial(n) / (factorial(k) * factorial(n - k)); }

/// The coefficients of rˡ Yₗₘ, by monomial. Helgaker, Jørgensen and Olsen, Molecular Electronic-Structure Theory, 6.4.
std::vector<double> solid_harmonic(int l, int m) {
  const int order = std::abs(m);
  const double norm =
      std::sqrt((2 * l + 1) / (4 * pi) * (m == 0 ? 1 : 2) * factorial(l + order) * factorial(l - order)) /
      std::ldexp(factorial(l), order);
  std::vector<double> coefficients(monomial_count(l));
  for (int t = 0; 2 * t <= l - order; ++t) {
    for (int u = 0; u <= t; ++u) {
      for (int v = m < 0 ? 1 : 0; v <= order; v += 2) {  // The power of i y in (x + i y)^|m|.
        const double size = binomial(l, t) * binomial(l - t, order + t) * binomial(t, u) * binomial(order, v);
        coefficients[monomial_index(2 * (t - u) + order - v, 2 * u + v, l - 2 * t - order)] +=
            ((t + v / 2) % 2 == 0 ? norm : -norm) * std::ldexp(size, -2 * t);
      }
    }
  }
  return coefficients;
}

void check_shell(const Shell& shell, std::size_t index) {
  if (shell.l < 0 || shell.l > max_angular_momentum) {
    refuse("shell {} has the angular momentum {}, but it must be 0 to {}", index, shell.l, max_angular_momentum);
  }
  if (shell.exponents.empty() || shell.exponents.size() > max_exponents || shell.contractions.empty()) {
    refuse("shell {} needs 1 to {} exponents, and a contraction", index, max_exponents);
  }
  for (const double exponent : shell.exponents) {
    if (!(exponent >= 1e-6 && exponent <= 1e12)) {
      refuse("shell {} has the exponent {}, but it must be from 1e-6 to 1e12", index, exponent);
    }
  }
  for (const std::vector<double>& contraction : shell.contractions) {
    if (contraction.size() == shell.exponents.size()) continue;
    refuse("shell {} has {} coefficients for {} exponents", index, contraction.size(), shell.exponents.size());
  }
}

/// The factors on rˡ Yₗₘ exp(−α r²) that give the contraction the norm 1.
std::vector<double> radial_factors(const Shell& shell, std::size_t index, std::vector<double> factors) {
  const std::vector<double>& alpha = shell.exponents;
  const double power = shell.l + 1.5;
  double square = 0;
  for (std::size_t p = 0; p < alpha.size(); ++p) {
    for (std::size_t q = 0; q < alpha.size(); ++q) {
      square += factors[p] * factors[q] * std::pow(2 * std::sqrt(alpha[p] * alpha[q]) / (alpha[p] + alpha[q]), power);
    }
  }
  if (!std::isnormal(square) || square < 0) refuse("a contraction of shell {} has the squared norm {}", index, square);
  for (std::size_t p = 0; p < alpha.size(); ++p) {
    factors[p] *= std::sqrt(2 * std::pow(2 * alpha[p], power) / (std::tgamma(power) * square));
  }
  return factors;
}

/// Fills in all but zet and sphi. Returns each shell's set.
std::vector<std::size_t> group_into_sets(std::span<const Shell> shells, BasisSet& basis) {
  std::vector<std::size_t> sets;
  for (std::size_t i = 0; i < shells.size(); ++i) {
    const Shell& shell = shells[i];
    check_shell(shell, i);
    const std::size_t functions = (2 * shell.l + 1) * shell.contractions.size();
    if (basis.nsgf + functions > max_functions) refuse("an atom has more than {} functions", max_functions);
    if (i == 0 || shell.exponents != shells[i - 1].exponents) {
      basis.lmin.push_back(shell.l);
      basis.lmax.push_back(shell.l);
      basis.npgf.push_back(static_cast<int>(shell.exponents.size()));
      basis.nsgf_set.push_back(0);
      basis.first_sgf.push_back(basis.nsgf);
    }
    basis.lmin.back() = std::min(basis.lmin.back(), shell.l);
    basis.lmax.back() = std::max(basis.lmax.back(), shell.l);
    basis.nsgf_set.back() += static_cast<int>(functions);
    basis.nsgf += static_cast<int>(functions);
    basis.maxpgf = std::max(basis.maxpgf, basis.npgf.back());
    basis.maxco = std::max(basis.maxco, basis.npgf.back() * monomial_count(shell.l));
    sets.push_back(basis.lmax.size() - 1);
  }
  return sets;
}

}  // namespace

BasisSet basis_of(std::span<const Shell> shells) {
  BasisSet basis;
  const std::vector<std::size_t> sets = group_into_sets(shells, basis);
  basis.zet.resize(basis.lmax.size() * basis.maxpgf);
  basis.sphi.resize(std::size_t(basis.nsgf) * basis.maxco);
  double* row = basis.sphi.data();
  for (std::size_t i = 0; i < shells.size(); ++i) {
    const Shell& shell = shells[i];
    std::ranges::copy(shell.exponents, &basis.zet[sets[i] * basis.maxpgf]);
    const std::size_t stride = monomial_count(basis.lmax[sets[i]]);
    for (const std::vector<double>& contraction : shell.contractions) {
      const std::vector<double> radial = radial_factors(shell, i, contraction);
      for (int n = 0; n <= 2 * shell.l; ++n, row += basis.maxco) {
        const std::vector<double> angular = solid_harmonic(shell.l, shell.l == 1 ? (n + 2) % 3 - 1 : n - shell.l);
        for (std::size_t p = 0; p < radial.size(); ++p) {
          for (std::size_t j = 0; j < angular.size(); ++j) row[p * stride + j] = radial[p] * angular[j];
        }
      }
    }
  }
  return basis;
}

}  // namespace ewald::grid
