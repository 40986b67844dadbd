// Task lists from atoms, against closed forms.
#include "runtime/grid/atoms.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "codelets/core/error.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/grid/shells.hpp"
#include "tests/support/engines.hpp"

namespace ewald::grid {
namespace {

using ::testing::HasSubstr;
using Values = std::vector<double>;

const Mat3 skewed = from_rows({5, 0, 0}, {1.5, 4.5, 0}, {-1, 0.7, 6});

double volume_element(const Level& level) {
  const auto row = [&](int i) { return Vec3{level.dh[i][0], level.dh[i][1], level.dh[i][2]}; };
  return std::abs(determinant(from_rows(row(0), row(1), row(2))));
}

std::vector<Values> collocated(const ProblemData& data, const Values& pab) {
  std::vector<Values> grids;
  for (const Level& level : data.levels) grids.emplace_back(level.size());
  const std::vector<std::span<double>> views(grids.begin(), grids.end());
  TaskList(testing::shared_engine(), data.problem()).collocate(Function::AB, pab, views).get();
  return grids;
}

Derivatives integrated(const ProblemData& data, const std::vector<Values>& potentials, const Values& pab, Values& hab) {
  const std::vector<std::span<const double>> views(potentials.begin(), potentials.end());
  hab.resize(data.matrix_size);
  return TaskList(testing::shared_engine(), data.problem()).integrate({.forces = !pab.empty()}, views, pab, hab).get();
}

Values overlap_of(const ProblemData& data) {
  std::vector<Values> ones;
  for (const Level& level : data.levels) ones.emplace_back(level.size(), volume_element(level));
  Values hab;
  integrated(data, ones, {}, hab);
  return hab;
}

Values random_values(std::size_t count) {
  std::mt19937 random(count);
  Values values(count);
  for (double& value : values) value = static_cast<double>(random() % 201) / 100 - 1;
  return values;
}

/// Each atom has one s function and one p shell of the same exponent.
System sp_system(const Mat3& cell, bool periodic, const Values& positions, const Values& exponents) {
  System system{cell, periodic, positions};
  for (const double exponent : exponents) {
    system.basis_sets.push_back(basis_of(std::vector<Shell>{{0, {exponent}, {{1}}}, {1, {exponent}, {{0.3}}}}));
  }
  for (std::size_t atom = 0; atom < positions.size() / 3; ++atom) system.kinds.push_back(atom % exponents.size());
  return system;
}

/// Of normalised s (0) and p (1 to 3) functions, the second of which lies at r.
double sp_overlap(int i, double a, int j, double b, Vec3 r) {
  const double p = a + b;
  const double ss = std::pow(4 * a * b / (p * p), 0.75) * std::exp(-a * b / p * dot(r, r));
  const double left = i == 0 ? 1 : 2 * std::sqrt(a) * b / p * r[i - 1];
  const double right = j == 0 ? 1 : -2 * std::sqrt(b) * a / p * r[j - 1];
  return ss * (left * right + (i > 0 && i == j ? 2 * std::sqrt(a * b) / p : 0));
}

TEST(GridAtoms, TheOverlapAndTheChargeMatchTheirClosedForms) {
  const Values exponents{0.35, 1.6};
  Values positions = random_values(27);
  for (double& position : positions) position *= 9;  // Many lie outside the cell.
  const Mat3 long_box = from_rows({4, 0, 0}, {0, 5, 0}, {0, 0, 45});
  const Mat3 left_handed = from_rows(skewed.row[1], skewed.row[0], skewed.row[2]);
  for (const auto& [cell, periodic] : {std::pair{long_box, true}, {left_handed, true}, {skewed, false}}) {
    const ProblemData data = make_problem(sp_system(cell, periodic, positions, exponents), {.cutoff = 160});
    const MatrixLayout layout(data.problem());
    ASSERT_EQ(layout.functions, 36);
    Values expected(36 * 36);
    const int images = periodic ? 7 : 0;
    for (int element = 0; element < 36 * 36; ++element) {
      const int row = element / 36, column = element % 36;
      if (row / 4 > column / 4) continue;
      const double* const a = &positions[row / 4 * 3];
      const double* const b = &positions[column / 4 * 3];
      for (int x = -images; x <= images; ++x) {
        for (int y = -images; y <= images; ++y) {
          for (int z = -images; z <= images; ++z) {
            const Vec3 r = Vec3{b[0] - a[0], b[1] - a[1], b[2] - a[2]} + Vec3{1.0 * x, 1.0 * y, 1.0 * z} * cell;
            if (dot(r, r) > 400) continue;
            expected[element] += sp_overlap(row % 4, exponents[row / 4 % 2], column % 4, exponents[column / 4 % 2], r);
          }
        }
      }
    }
    const Values overlap = overlap_of(data), pab = random_values(data.matrix_size);
    Values found(36 * 36);
    double charge = 0;
    for (std::size_t slot = 0; slot < overlap.size(); ++slot) {
      const std::size_t element = layout.rows[slot] * 36 + layout.columns[slot];
      found[element] = overlap[slot];
      charge += layout.weights[slot] * pab[slot] * expected[element];
    }
    EXPECT_THAT(found, ::testing::Pointwise(::testing::DoubleNear(5e-8), expected));
    const std::vector<Values> grids = collocated(data, pab);
    for (std::size_t i = 0; i < grids.size(); ++i) {
      charge -= std::accumulate(grids[i].begin(), grids[i].end(), 0.0) * volume_element(data.levels[i]);
    }
    EXPECT_NEAR(charge, 0, 1e-6);
    EXPECT_LT(data.level.front(), data.level.back());
  }
}

TEST(GridAtoms, ContractedShellsOfEveryAngularMomentumAreOrthonormal) {
  std::vector<Shell> shells;
  for (int l = 0; l <= max_angular_momentum; ++l)
    shells.push_back({l, {1.1 + std::floor(l / 3.0) / 10, 0.6}, {{0.7, -0.2}}});
  const System system{8.0 * Mat3{}, false, {1, 2, 3}, {0}, {basis_of(shells)}};
  EXPECT_EQ(system.basis_sets[0].lmax, (std::vector{2, 5, 7}));
  const Values overlap = overlap_of(make_problem(system, {.cutoff = 130}));
  ASSERT_EQ(overlap.size(), 64 * 64);
  for (std::size_t i = 0; i < overlap.size(); ++i) ASSERT_NEAR(overlap[i], i % 65 == 0 ? 1 : 0, 1e-8) << i;
}

TEST(GridAtoms, IntegrationIsTheBackwardPassOfCollocation) {
  const Values positions{0.3, 0.2, 0.1, 1.4, 1.1, -0.6};
  const Multigrid multigrid{.cutoff = 40, .levels = 2, .relative_cutoff = 8, .precision = 1e-13};
  const ProblemData data = make_problem(sp_system(skewed, true, positions, {0.7, 1.6}), multigrid);
  std::vector<Values> weights;
  for (const Level& level : data.levels) weights.push_back(random_values(level.size()));
  const Values pab = random_values(data.matrix_size);
  const auto loss = [&](const ProblemData& at) {
    const std::vector<Values> grids = collocated(at, pab);
    double sum = 0;
    for (std::size_t i = 0; i < grids.size(); ++i)
      sum = std::inner_product(grids[i].begin(), grids[i].end(), weights[i].begin(), sum);
    return sum;
  };
  Values hab;
  const Values forces = integrated(data, weights, pab, hab).forces;
  const MatrixLayout layout(data.problem());
  double linear = 0;
  for (std::size_t i = 0; i < hab.size(); ++i) linear += layout.weights[i] * hab[i] * pab[i];
  EXPECT_NEAR(linear, loss(data), 1e-10);
  for (std::size_t i = 0; i < positions.size(); ++i) {
    Values below = positions, above = positions;
    below[i] -= 1e-5;
    above[i] += 1e-5;
    ProblemData moved = data;
    move_atoms(moved, above);
    const double rebuilt = loss(make_problem(sp_system(skewed, true, below, {0.7, 1.6}), multigrid));
    EXPECT_NEAR((loss(moved) - rebuilt) / 2e-5, forces[i], 1e-6) << i;
  }
}

TEST(GridAtoms, RefusesWhatItCannotCompute) {
  const auto expect = [](const char* message, const Multigrid& multigrid, void (*change)(System&)) {
    System system = sp_system(skewed, true, {0, 0, 0, 1, 1, 1}, {0.5, 2});
    EXPECT_THAT(
        [&] {
          change(system);
          make_problem(system, multigrid);
        },
        ::testing::ThrowsMessage<InputError>(HasSubstr(message)));
  };
  expect("cutoff is 0,", {}, [](System&) {});
  expect("exponent 2 of kind 1 needs a cutoff of at least 34 Ry", {20}, [](System&) {});
  expect("levels is 33", {100, 33}, [](System&) {});
  expect("but the limit is 1e+10", {1e8}, [](System&) {});
  expect("almost in one plane", {100}, [](System& s) { s.cell.row[2] = s.cell.row[0]; });
  expect("tasks, but the limit", {100}, [](System& s) { s.cell = 0.002 * s.cell; });
  expect("positions[1][2] is nan", {100}, [](System& s) { s.positions[5] = NAN; });
  expect("atom 1 has the kind 2", {100}, [](System& s) { s.kinds[1] = 2; });
  expect("angular momentum 8", {100}, [](System&) { basis_of(std::vector<Shell>{{8, {1}, {{1}}}}); });
  expect("2 coefficients for 1", {100}, [](System&) { basis_of(std::vector<Shell>{{0, {1}, {{1, 2}}}}); });
  expect("squared norm 0", {100}, [](System&) { basis_of(std::vector<Shell>{{0, {1}, {{0}}}}); });
}

}  // namespace
}  // namespace ewald::grid
