#include "tests/codelets/grid/reference.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace ewald::grid::reference {
namespace {

/// The order-th derivative of x^n exp(-ζx²), over that exponential.
double derivative(int order, int n, double zeta, double x) {
  if (order == 0) return std::pow(x, n);
  return (n == 0 ? 0 : n * derivative(order - 1, n - 1, zeta, x)) - 2 * zeta * derivative(order - 1, n + 1, zeta, x);
}

/// How often to derive along each axis; a negative axis stands for none.
Powers along(int axis, int second = -1) {
  Powers orders{};
  for (const int i : {axis, second}) {
    if (i >= 0) ++orders[i];
  }
  return orders;
}

Vector lattice_coordinates(const Level& level, const Vector& r) {
  Vector q{};
  for (int i = 0; i < 9; ++i) q[i % 3] += r[i / 3] * level.dh_inv[i / 3][i % 3];
  return q;
}

Vector position(const Level& level, const Powers& point) {
  Vector r{};
  for (int i = 0; i < 9; ++i) r[i % 3] += point[i / 3] * level.dh[i / 3][i % 3];
  return r;
}

int round_down(double value) { return static_cast<int>(std::floor(value)); }

}  // namespace

std::vector<Powers> powers_up_to(int degree) {
  std::vector<Powers> powers;
  for (int l = 0; l <= degree; ++l) {
    for (int x = l; x >= 0; --x) {
      for (int z = 0; z <= l - x; ++z) powers.push_back({x, l - x - z, z});
    }
  }
  return powers;
}

double Task::Factor::weight(int function, std::size_t power) const {
  if (powers[power][0] + powers[power][1] + powers[power][2] < basis->lmin[set]) return 0;
  return basis->sphi[std::size_t(basis->first_sgf[set] + function) * basis->maxco + primitive * powers.size() + power];
}

/// The derivatives of one factor's functions at a point.
struct Task::Values {
  Values(const Factor& factor, const Vector& r) : powers(factor.powers) {
    for (int i = 0; i < 3; ++i) {
      offset[i] = r[i] - factor.centre[i];
      gaussian *= std::exp(-factor.exponent * offset[i] * offset[i]);
      for (int n = 0; n <= factor.basis->lmax[factor.set]; ++n) {
        for (int order = 0; order < 3; ++order) table[i][n][order] = derivative(order, n, factor.exponent, offset[i]);
      }
    }
  }
  double operator()(std::size_t m, const Powers& orders) const {
    return gaussian * table[0][powers[m][0]][orders[0]] * table[1][powers[m][1]][orders[1]] *
           table[2][powers[m][2]][orders[2]];
  }

  const std::vector<Powers>& powers;
  Vector offset{};
  double gaussian = 1;
  double table[3][8][3];
};

Task::Task(const Sample& sample, std::size_t index)
    : sample_(sample), index_(index), level_(sample.levels[sample.level[index]]) {
  const auto factor = [&](int atom, int set, int primitive) {
    const BasisSet& basis = sample.basis_sets[sample.kinds[atom]];
    return Factor{
        atom, &basis, set, primitive, basis.zet[set * basis.maxpgf + primitive], {}, powers_up_to(basis.lmax[set])};
  };
  a_ = factor(sample.iatom[index], sample.iset[index], sample.ipgf[index]);
  b_ = factor(sample.jatom[index], sample.jset[index], sample.jpgf[index]);
  exponent = a_.exponent + b_.exponent;
  for (int i = 0; i < 3; ++i) {
    a_.centre[i] = sample.positions[3 * a_.atom + i];
    b_.centre[i] = a_.centre[i] + sample.rab[3 * index + i];
    centre[i] = a_.centre[i] + b_.exponent / exponent * sample.rab[3 * index + i];
  }
  density_.resize(a_.powers.size() * b_.powers.size());
  for (int mu = 0; mu < a_.basis->nsgf_set[a_.set]; ++mu) {
    for (int nu = 0; nu < b_.basis->nsgf_set[b_.set]; ++nu) {
      const double element = (a_.atom == b_.atom ? 1 : 2) * sample.pab[slot(mu, nu)];
      for (std::size_t i = 0; i < density_.size(); ++i) {
        density_[i] += a_.weight(mu, i / b_.powers.size()) * element * b_.weight(nu, i % b_.powers.size());
      }
    }
  }
}

std::size_t Task::slot(int mu, int nu) const {
  mu += a_.basis->first_sgf[a_.set];
  nu += b_.basis->first_sgf[b_.set];
  return sample_.block_offsets[sample_.block[index_]] +
         (a_.atom <= b_.atom ? mu + nu * a_.basis->nsgf : nu + mu * b_.basis->nsgf);
}

void Task::add_point(const Powers& lattice_point, std::vector<GridPoint>& points) const {
  const int mask = sample_.border_mask[index_];
  std::size_t offset = 0;
  for (int d = 2; d >= 0; --d) {
    const int period = level_.npts_global[d];
    const int u = ((lattice_point[d] - level_.shift_local[d]) % period + period) % period;
    if (u < ((mask & 1 << 2 * d) != 0 ? level_.border_width[d] : 0)) return;
    if (u > level_.npts_local[d] - 1 - ((mask & 2 << 2 * d) != 0 ? level_.border_width[d] : 0)) return;
    offset = offset * level_.npts_local[d] + u;
  }
  points.push_back({offset, position(level_, lattice_point)});
}

void Task::add_stepped_sphere(std::vector<GridPoint>& points) const {
  const Vector q = lattice_coordinates(level_, centre);
  const double step = std::min({level_.dh[0][0], level_.dh[1][1], level_.dh[2][2]});
  const double radius = step * std::max(1.0, std::ceil(sample_.radius[index_] / step));
  const auto limit = [&](double square, int d) {
    return round_down(1e-8 + std::sqrt(std::max(0.0, square)) * level_.dh_inv[d][d]);
  };
  for (int e2 = 0; e2 <= limit(radius * radius, 2); ++e2) {
    const double t2 = radius * radius - std::pow(e2 * level_.dh[2][2], 2);
    for (int e1 = 0; e1 <= limit(t2, 1); ++e1) {
      for (int e0 = 0; e0 <= limit(t2 - std::pow(e1 * level_.dh[1][1], 2), 0); ++e0) {
        for (int corner = 0; corner < 8; ++corner) {
          const auto at = [&](int d, int e) { return round_down(q[d]) + ((corner >> d & 1) != 0 ? 1 + e : -e); };
          add_point({at(0, e0), at(1, e1), at(2, e2)}, points);
        }
      }
    }
  }
}

void Task::add_true_sphere(std::vector<GridPoint>& points) const {
  const Vector q = lattice_coordinates(level_, centre);
  const double radius = sample_.radius[index_];
  Powers lo, hi;
  for (int d = 0; d < 3; ++d) {
    const double reach = radius * std::hypot(level_.dh_inv[0][d], level_.dh_inv[1][d], level_.dh_inv[2][d]);
    lo[d] = round_down(q[d] - reach);
    hi[d] = round_down(q[d] + reach) + 1;
  }
  for (int z = lo[2]; z <= hi[2]; ++z) {
    for (int y = lo[1]; y <= hi[1]; ++y) {
      for (int x = lo[0]; x <= hi[0]; ++x) {
        const Vector r = position(level_, {x, y, z});
        if (std::hypot(r[0] - centre[0], r[1] - centre[1], r[2] - centre[2]) <= radius) add_point({x, y, z}, points);
      }
    }
  }
}

std::vector<GridPoint> Task::points() const {
  std::vector<GridPoint> points;
  double largest = 0;
  for (int i = 0; i < 9; ++i) largest = std::max(largest, std::abs(level_.dh[i / 3][i % 3]));
  if (2 * sample_.radius[index_] < largest) return points;
  if (sample_.orthorhombic && sample_.border_mask[index_] == 0) {
    add_stepped_sphere(points);
  } else {
    add_true_sphere(points);
  }
  return points;
}

double Task::density(std::string_view function, const Vector& r) const {
  const Values a(a_, r);
  const Values b(b_, r);
  const auto sum = [&](const Powers& on_a, const Powers& on_b) {
    double total = 0;
    for (std::size_t m = 0, i = 0; m < a.powers.size(); ++m) {
      for (std::size_t n = 0; n < b.powers.size(); ++n) total += density_[i++] * a(m, on_a) * b(n, on_b);
    }
    return total;
  };
  if (function == "AB") return sum({}, {});
  if (function == "DADB") return (sum(along(0), along(0)) + sum(along(1), along(1)) + sum(along(2), along(2))) / 2;
  const int i = function.back() - 'X';
  if (function.starts_with("ADBmDAB_")) return sum({}, along(i)) - sum(along(i), {});
  if (function.starts_with("ARDBmDARB_")) {
    const Powers orders = along(function[function.size() - 2] - 'X');
    return b.offset[i] * (sum({}, orders) - sum(orders, {}));
  }
  if (function.starts_with("DABpADB_")) return sum({}, along(i)) + sum(along(i), {});
  if (function.starts_with("DAB_")) return -sum(along(i), {});
  if (function.starts_with("ADB_")) return -sum({}, along(i));
  if (function.starts_with("CORE_")) return 2 * a_.exponent * a.offset[i] * sum({}, {});
  if (function.size() == 2) return sum(along(i), along(i));
  if (function.size() == 4) return sum(along(function[1] - 'X', i), along(function[1] - 'X', i));
  throw std::invalid_argument("unknown function");
}

void Task::integrate(bool tau, Integrals& sums) const {
  std::vector<double> cartesian(density_.size());
  for (const GridPoint& point : points()) {
    const Values a(a_, point.r);
    const Values b(b_, point.r);
    const double weight = (tau ? 0.5 : 1) * sample_.potentials[sample_.level[index_]][point.offset];
    Vector on_a{}, on_b{};
    for (int k = tau ? 0 : -1; k < (tau ? 3 : 0); ++k) {
      for (std::size_t m = 0, i = 0; m < a.powers.size(); ++m) {
        for (std::size_t n = 0; n < b.powers.size(); ++n, ++i) {
          cartesian[i] += weight * a(m, along(k)) * b(n, along(k));
          for (int j = 0; j < 3; ++j) {
            on_a[j] -= weight * density_[i] * a(m, along(k, j)) * b(n, along(k));
            on_b[j] -= weight * density_[i] * a(m, along(k)) * b(n, along(k, j));
          }
        }
      }
    }
    for (int j = 0; j < 3; ++j) {
      sums.forces[3 * a_.atom + j] += on_a[j];
      sums.forces[3 * b_.atom + j] += on_b[j];
      for (int i = 0; i < 3; ++i) sums.virial[3 * i + j] += a.offset[i] * on_a[j] + b.offset[i] * on_b[j];
    }
  }
  for (int mu = 0; mu < a_.basis->nsgf_set[a_.set]; ++mu) {
    for (int nu = 0; nu < b_.basis->nsgf_set[b_.set]; ++nu) {
      for (std::size_t i = 0; i < cartesian.size(); ++i) {
        sums.hab[slot(mu, nu)] +=
            a_.weight(mu, i / b_.powers.size()) * cartesian[i] * b_.weight(nu, i % b_.powers.size());
      }
    }
  }
}

Grids collocate(const Sample& sample, std::string_view function) {
  Grids grids;
  for (const Level& level : sample.levels) grids.emplace_back(level.size());
  for (std::size_t index = 0; index < sample.level.size(); ++index) {
    const Task task(sample, index);
    for (const GridPoint& point : task.points())
      grids[sample.level[index]][point.offset] += task.density(function, point.r);
  }
  return grids;
}

Integrals integrate(const Sample& sample, bool tau) {
  Integrals sums{std::vector<double>(sample.matrix_size), std::vector<double>(sample.positions.size()),
                 std::vector<double>(9)};
  for (std::size_t index = 0; index < sample.level.size(); ++index) Task(sample, index).integrate(tau, sums);
  return sums;
}

}  // namespace ewald::grid::reference
