// Each codelet by itself, on every back end, against the scalar reference.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "codelets/grid/coefficients.hpp"
#include "codelets/grid/collocate.hpp"
#include "codelets/grid/forces.hpp"
#include "codelets/grid/hab.hpp"
#include "codelets/grid/integrate.hpp"
#include "codelets/grid/pad.hpp"
#include "runtime/grid/function_formula.hpp"
#include "runtime/grid/plan.hpp"
#include "tests/codelets/grid/reference.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/engines.hpp"

namespace ewald::grid {
namespace {

using testing::run_on;
using Values = std::vector<double>;

/// The upright variables complete the squares of the metric, first in y and then in z.
reference::Vector upright(const Level& level, const reference::Vector& t) {
  const auto g = [&](int i, int j) {
    return std::inner_product(level.dh[i].begin(), level.dh[i].end(), level.dh[j].begin(), 0.0);
  };
  const auto rest = [&](int i, int j) { return g(i, j) - g(i, 1) * g(1, j) / g(1, 1); };
  return {t[0], t[1] + (g(0, 1) * t[0] + g(1, 2) * t[2]) / g(1, 1), t[2] + rest(0, 2) / rest(2, 2) * t[0]};
}

/// A sample's tables in a few chunks, and the reference's view of each of their pairs.
struct Fixture {
  explicit Fixture(Sample made) : sample(std::move(made)), plan(engine(), sample.problem()) {
    for (const ChunkPlan& chunk : plan.chunks) {
      pairs.insert(pairs.end(), chunk.pairs.values.begin(), chunk.pairs.values.end());
    }
    for (const Pair& pair : pairs) {
      std::size_t task = 0;
      while (!std::equal(pair.rab, pair.rab + 3, &sample.rab[3 * task])) ++task;
      tasks.emplace_back(sample, task);
    }
  }

  static Engine& engine() {
    static Engine& only = testing::fresh_engine({.cpus = 1, .gpus = 0, .grain = 1});
    return only;
  }

  const Group& group_of(int pair) const { return plan.groups.values[pairs[pair].group]; }

  /// The Gaussian of a pair times each monomial, in the level's own variables.
  Values basis_at(int pair, int added, const reference::Vector& r) const {
    const reference::Task& task = tasks[pair];
    const Level& level = sample.levels[group_of(pair).level];
    reference::Vector t{};
    double square = 0;
    for (int c = 0; c < 3; ++c) {
      const double offset = r[c] - task.centre[c];
      square += offset * offset;
      for (int d = 0; d < 3; ++d) t[d] += offset * (sample.orthorhombic ? (c == d ? 1 : 0) : level.dh_inv[c][d]);
    }
    if (plan.levels[group_of(pair).level].lattice.is_upright(group_of(pair).shells.degree() + added)) {
      t = upright(level, t);
    }
    Values values;
    for (const reference::Powers& n : reference::powers_up_to(group_of(pair).shells.degree() + added)) {
      values.push_back(std::exp(-task.exponent * square) * std::pow(t[0], n[0]) * std::pow(t[1], n[1]) *
                       std::pow(t[2], n[2]));
    }
    return values;
  }

  double polynomial_at(int pair, int added, const reference::Vector& r, const Values& piece) const {
    const Values basis = basis_at(pair, added, r);
    return std::inner_product(basis.begin(), basis.end(), &piece[group_of(pair).coefficients_of(pair, added)], 0.0);
  }

  Grids pieces(const ChunkPlan& chunk, int added) const {
    Grids by_level;
    for (const Piece& piece : chunk.pieces) by_level.emplace_back(piece.coefficients[added]);
    return by_level;
  }

  /// By chunk, then by level.
  const std::vector<Grids>& moments(int added) {
    std::vector<Grids>& all = known_moments[added];
    if (!all.empty()) return all;
    for (const ChunkPlan& chunk : plan.chunks) all.push_back(pieces(chunk, added));
    for (int pair = 0; pair < static_cast<int>(tasks.size()); ++pair) {
      const Group& group = group_of(pair);
      double* const own = &all[group.chunk][group.level][group.coefficients_of(pair, added)];
      for (const reference::GridPoint& point : tasks[pair].points()) {
        const Values basis = basis_at(pair, added, point.r);
        for (std::size_t k = 0; k < basis.size(); ++k)
          own[k] += basis[k] * sample.potentials[group.level][point.offset];
      }
    }
    return all;
  }

  Values padded(std::size_t level) const {
    const Lattice& lattice = plan.levels[level].lattice;
    Values values(Pad::padded_size(lattice));
    for (std::size_t i = 0; i < values.size(); ++i) {
      const int x = static_cast<int>(i % lattice.pitch);
      if (lattice.stored[0] < lattice.period[0] && x >= lattice.stored[0]) continue;
      values[i] = sample.potentials[level][i / lattice.pitch * lattice.stored[0] + x % lattice.period[0]];
    }
    return values;
  }

  Sample sample;
  Plan plan;
  std::vector<Pair> pairs;
  std::vector<reference::Task> tasks;
  // The reference's results serve every back end.
  std::map<int, std::vector<Grids>> known_moments;
  std::map<int, Grids> known_grids;
  std::map<bool, reference::Integrals> known_integrals;
};

Fixture& fixture_of(const Recipe& recipe) {
  static std::map<std::string, Fixture> fixtures;
  const auto found = fixtures.find(recipe.name);
  return found != fixtures.end() ? found->second : fixtures.emplace(recipe.name, make_sample(recipe)).first->second;
}

/// Wide samples are slow in the reference, and high degrees add nothing to what they cover.
std::vector<int> added_degrees(const Recipe& recipe) {
  if (recipe.steps > 20) return {1};
  return recipe.highest_only ? std::vector{4} : std::vector{0, 1, 2, 4};
}

class GridCodelets : public testing::BackendTest {
 protected:
  void check_coefficients(const Fixture& f, const NamedFunction& function) {
    const Plan& plan = f.plan;
    const Formula formula = formula_of(function.function);
    Values values, expected;
    for (const ChunkPlan& chunk : plan.chunks) {
      const Coefficients::Params params{chunk.chunk, formula, plan.transform_size};
      Grids polynomials = f.pieces(chunk, formula.degree());
      run_on<Coefficients>(GetParam(), params, plan.primitives.values, plan.starts.values, plan.weights.values,
                           chunk.blocks.values, plan.groups.values, chunk.pairs.values, plan.transforms.values,
                           std::span{f.sample.pab}.subspan(chunk.matrix.first, chunk.matrix.count),
                           Values(Coefficients::scratch_size(params)), polynomials);
      for (int pair = chunk.chunk.first_pair; pair < chunk.chunk.first_pair + chunk.chunk.pairs; ++pair) {
        for (int probe = 1; probe <= 3; ++probe) {
          reference::Vector r = f.tasks[pair].centre;
          for (int c = 0; c < 3; ++c) r[c] += std::sin(pair + 7 * probe * (c + 1)) / std::sqrt(f.tasks[pair].exponent);
          values.push_back(f.polynomial_at(pair, formula.degree(), r, polynomials[f.group_of(pair).level]));
          expected.push_back(f.tasks[pair].density(function.name, r));
        }
      }
    }
    EXPECT_TRUE(is_close(values, expected)) << function.name;
  }

  Values collocate(const Fixture& f, std::size_t level, int added, const Grids& polynomials, int slab_planes) {
    const LevelPlan& own = f.plan.levels[level];
    Values grid;
    for (int first = 0; first < own.lattice.stored[2]; first += slab_planes) {
      const Interval planes{first, std::min(first + slab_planes, own.lattice.stored[2]) - 1};
      const int shares = level == 3 ? 2 : 1;
      const Collocate::Params params{own.lattice, own.bins, planes, {0, shares - 1}, shares, added, own.variety};
      Values slabs(Collocate::output_size(params));
      run_on<Collocate>(GetParam(), params, f.plan.bin_starts.values, f.plan.footprints.values, f.plan.shapes.values,
                        f.plan.groups.values, polynomials, Values(Collocate::scratch_size(params)), slabs);
      const std::size_t size = Collocate::slab_size(params);
      for (std::size_t i = 0; i < size; ++i) grid.push_back(slabs[i] + (shares == 2 ? slabs[size + i] : 0));
    }
    return grid;
  }

  reference::Integrals contract(Fixture& f, bool tau, int derivatives) {
    const Plan& plan = f.plan;
    reference::Integrals result{{}, Values(3 * plan.atoms), Values(9)};
    Grids block_forces;
    for (std::size_t i = 0; i < plan.chunks.size(); ++i) {
      const ChunkPlan& chunk = plan.chunks[i];
      const Hab::Params params{chunk.chunk, tau ? kinetic_formula() : Formula{}, derivatives, plan.transform_size};
      Values hab(chunk.matrix.count);
      Values virials(derivatives > 1 ? chunk.chunk.blocks * Hab::virial_values : 0);
      block_forces.emplace_back(derivatives > 0 ? chunk.chunk.blocks * Hab::force_values : 0);
      run_on<Hab>(GetParam(), params, plan.primitives.values, plan.starts.values, plan.weights.values,
                  chunk.blocks.values, plan.groups.values, chunk.pairs.values, chunk.members.values,
                  plan.transforms.values, f.moments(params.added_degree())[i],
                  std::span{f.sample.pab}.subspan(chunk.matrix.first, derivatives > 0 ? chunk.matrix.count : 0),
                  Values(Hab::scratch_size(params)), hab, block_forces.back(), virials);
      result.hab.insert(result.hab.end(), hab.begin(), hab.end());
      for (std::size_t k = 0; k < virials.size(); ++k) result.virial[k % 9] += virials[k];
    }
    if (derivatives > 0)
      run_on<Forces>(GetParam(), {}, plan.first_terms.values, plan.terms.values, block_forces, result.forces);
    return result;
  }
};
EWALD_ON_ALL_BACKENDS(GridCodelets);

TEST_P(GridCodelets, CoefficientsGiveEachOfThe35FunctionsAtAnyPoint) {
  ASSERT_EQ(all_functions().size(), 35);
  for (const Recipe& recipe : all_recipes()) {
    SCOPED_TRACE(recipe.name);
    for (const NamedFunction& function : all_functions()) {
      if (recipe.seed <= 2 || function.name == "DADB" || function.name == "DXDX")
        check_coefficients(fixture_of(recipe), function);
    }
  }
}

TEST_P(GridCodelets, CollocateEvaluatesPolynomialsOnExactlyTheirPointsWhateverTheSlabs) {
  for (const Recipe& recipe : all_recipes()) {
    Fixture& f = fixture_of(recipe);
    for (const int added : added_degrees(recipe)) {
      SCOPED_TRACE(recipe.name + ", adding degree " + std::to_string(added));
      std::vector<Grids> polynomials(f.plan.levels.size());  // By level, then by chunk.
      for (const ChunkPlan& chunk : f.plan.chunks) {
        for (std::size_t level = 0; level < polynomials.size(); ++level) {
          Values& piece = polynomials[level].emplace_back(chunk.pieces[level].coefficients[added]);
          for (std::size_t k = 0; k < piece.size(); ++k) piece[k] = std::cos(static_cast<double>(k * k + level));
        }
      }
      Grids& expected = f.known_grids[added];
      if (expected.empty()) {
        for (const Level& level : f.sample.levels) expected.emplace_back(level.size());
        for (int pair = 0; pair < static_cast<int>(f.tasks.size()); ++pair) {
          const Group& group = f.group_of(pair);
          for (const reference::GridPoint& point : f.tasks[pair].points()) {
            expected[group.level][point.offset] +=
                f.polynomial_at(pair, added, point.r, polynomials[group.level][group.chunk]);
          }
        }
      }
      Grids grids;
      for (std::size_t level = 0; level < polynomials.size(); ++level) {
        grids.push_back(collocate(f, level, added, polynomials[level], 100));
        if (added == 1) {
          EXPECT_TRUE(collocate(f, level, added, polynomials[level], layer_planes) == grids.back()) << level;
        }
      }
      EXPECT_TRUE(is_close(joined(grids), joined(expected)));
    }
  }
}

TEST_P(GridCodelets, PadRepeatsWholeRowsAndFillsOthersWithZeros) {
  for (const Recipe& recipe : {all_recipes()[0], all_recipes()[3]}) {
    const Fixture& f = fixture_of(recipe);
    for (std::size_t level = 0; level < f.plan.levels.size(); ++level) {
      Values padded(Pad::padded_size(f.plan.levels[level].lattice));
      run_on<Pad>(GetParam(), f.plan.levels[level].lattice, f.sample.potentials[level], padded);
      EXPECT_TRUE(padded == f.padded(level)) << recipe.name << ", level " << level;
    }
  }
}

TEST_P(GridCodelets, IntegrateGivesTheMomentsOfThePotential) {
  for (const Recipe& recipe : all_recipes()) {
    Fixture& f = fixture_of(recipe);
    for (const int added : added_degrees(recipe)) {
      Grids moments, expected;
      for (std::size_t i = 0; i < f.plan.chunks.size(); ++i) {
        for (std::size_t level = 0; level < f.plan.levels.size(); ++level) {
          const Piece& piece = f.plan.chunks[i].pieces[level];
          if (piece.count == 0) continue;
          expected.push_back(f.moments(added)[i][level]);
          run_on<Integrate>(GetParam(), {f.plan.levels[level].lattice, piece.first, piece.count, added, piece.variety},
                            f.plan.chunks[i].order.values, f.plan.footprints.values, f.plan.shapes.values,
                            f.plan.groups.values, f.padded(level), moments.emplace_back(expected.back().size()),
                            std::vector<std::uint32_t>(1));
        }
      }
      EXPECT_TRUE(is_close(joined(moments), joined(expected))) << recipe.name << ", adding degree " << added;
    }
  }
}

TEST_P(GridCodelets, IntegrateSlabsTakesSeveralLevelsThatStartWithAnyPlane) {
  for (const Recipe& recipe : std::span{all_recipes()}.first(5)) {
    Fixture& f = fixture_of(recipe);
    const ChunkPlan& chunk = f.plan.chunks[0];
    IntegrateSlabs::Params params{};
    Grids potentials, moments, expected;
    for (std::size_t level = 0; level < f.plan.levels.size(); ++level) {
      const Piece& piece = chunk.pieces[level];
      const Lattice& lattice = f.plan.levels[level].lattice;
      if (piece.count == 0) continue;
      const int first_plane = lattice.stored[2] / 3;
      params.slabs[params.count++] = {lattice, piece.first, piece.count, 1, piece.variety, {}, first_plane};
      const Values& whole = f.sample.potentials[level];
      const auto start = whole.begin() + first_plane * static_cast<std::ptrdiff_t>(lattice.plane_size());
      potentials.emplace_back(start, whole.end());
      potentials.emplace_back(whole.begin(), start);
      expected.push_back(f.moments(1)[0][level]);
      moments.emplace_back(expected.back().size());
    }
    run_on<IntegrateSlabs>(GetParam(), params, chunk.order.values, f.plan.footprints.values, f.plan.shapes.values,
                           f.plan.groups.values, potentials, moments, Values{}, std::vector<std::uint32_t>(1));
    EXPECT_TRUE(is_close(joined(moments), joined(expected))) << recipe.name;
  }
}

/// A GPU assigns the first tasks in advance, here all the same one. Its warps draw the last with tickets.
TEST_P(GridCodelets, IntegrateReachesTheEndOfALongPieceWhateverItsScratchHolds) {
  Fixture& f = fixture_of(all_recipes()[0]);
  const std::vector<Piece>& pieces = f.plan.chunks[0].pieces;
  const std::size_t level = std::ranges::max_element(pieces, {}, &Piece::count) - pieces.begin();
  const Piece& piece = pieces[level];
  ASSERT_GT(piece.count, 1);
  constexpr int count = 4000;
  std::vector<std::int32_t> order(count, f.plan.chunks[0].order.values[piece.first]);
  std::copy_n(&f.plan.chunks[0].order.values[piece.first], piece.count, order.end() - piece.count);
  const Values expected = f.moments(0)[0][level];
  Values moments(expected.size());
  run_on<Integrate>(GetParam(), {f.plan.levels[level].lattice, 0, count, 0, piece.variety}, order,
                    f.plan.footprints.values, f.plan.shapes.values, f.plan.groups.values, f.padded(level), moments,
                    std::vector<std::uint32_t>(1, count));
  EXPECT_TRUE(is_close(moments, expected));
}

TEST_P(GridCodelets, HabAndForcesRecombineMomentsToTheMatrixAndItsDerivatives) {
  for (const Recipe& recipe : all_recipes()) {
    if (recipe.steps > 20) continue;
    Fixture& f = fixture_of(recipe);
    for (const bool tau : {false, true}) {
      if (!f.known_integrals.contains(tau)) f.known_integrals[tau] = reference::integrate(f.sample, tau);
      const reference::Integrals& expected = f.known_integrals[tau];
      for (int derivatives = recipe.seed <= 2 ? 0 : 2; derivatives <= 2; ++derivatives) {
        SCOPED_TRACE(recipe.name + (tau ? " with tau, " : ", ") + std::to_string(derivatives) + " derivatives");
        const reference::Integrals result = contract(f, tau, derivatives);
        EXPECT_TRUE(is_close(result.hab, expected.hab));
        EXPECT_TRUE(derivatives < 1 || is_close(result.forces, expected.forces));
        EXPECT_TRUE(derivatives < 2 || is_close(result.virial, expected.virial));
      }
    }
  }
}

TEST_P(GridCodelets, PointsOnASphereFallOnTheSameSideForEveryBackEnd) {
  // Whole steps from a lattice point: 3-4-5 triangles put many points exactly on the sphere, but for rounding.
  Sample sample = make_sample({.cell = Cell::right_angled_without_flag, .tasks = 1, .lmax = 0});
  sample.level = {0};
  sample.radius = {0.1 * 5};
  std::ranges::fill(sample.positions, 0.1 * 7);
  sample.levels[0].dh = {{{0.1, 0, 0}, {0, 0.1, 0}, {0, 0, 0.1}}};
  sample.levels[0].dh_inv = {{{10, 0, 0}, {0, 10, 0}, {0, 0, 10}}};
  const Fixture f(sample);
  std::vector<bool> covered;
  for (const double value : collocate(f, 0, 0, {{1.0}}, 100)) covered.push_back(value != 0);
  static const std::vector<bool> of_first_back_end = covered;
  EXPECT_TRUE(covered == of_first_back_end);
  EXPECT_GE(std::ranges::count(covered, true), 485);  // Strictly inside; 30 more lie on the sphere.
  EXPECT_LE(std::ranges::count(covered, true), 515);
}

/// A flat Gaussian counts how often its stepped sphere covers each point.
TEST_P(GridCodelets, SpheresKeepTheirPointsOnBothSidesOfTheLimitOfPackedTables) {
  for (const int steps : {max_packed_extent, max_packed_extent + 1}) {
    Sample sample = make_sample({.tasks = 1, .lmax = 0});
    sample.level = {0};
    sample.levels[0].dh = {{{1, 0, 0}, {0, 0.125, 0}, {0, 0, 1}}};
    sample.levels[0].dh_inv = {{{1, 0, 0}, {0, 8, 0}, {0, 0, 1}}};
    sample.radius = {0.125 * steps};
    Fixture f(sample);
    ASSERT_EQ(f.plan.levels[0].variety.packed, steps == max_packed_extent);
    f.plan.footprints.values[0].exponent = 0;
    Values expected(sample.levels[0].size());
    for (const reference::GridPoint& point : f.tasks[0].points()) ++expected[point.offset];
    EXPECT_TRUE(collocate(f, 0, 0, {{1.0}}, 100) == expected) << steps;
  }
}

TEST(GridResidues, TogetherHaveEveryNumberOnce) {
  for (const int shift : {0, 1, 2, 6}) {
    std::vector<int> dealt;
    for (int own = 0; own < 1 << shift; ++own) {
      const Residue residue{own, shift};
      for (int round = residue.round_from(37); round < residue.round_from(1001); ++round) {
        dealt.push_back(residue.in_round(round));
        EXPECT_EQ(dealt.back() % (1 << shift), own);
      }
    }
    std::ranges::sort(dealt);
    std::vector<int> expected(1001 - 37);
    std::iota(expected.begin(), expected.end(), 37);
    EXPECT_EQ(dealt, expected);
  }
}

TEST(IntegrateCost, FavoursACoreForOneTaskAndAGpuForMany) {
  const auto cost_of = [](double tasks) {
    return Integrate::cost({.variety = {.degree = 10}, .work = Work{1, 1e4, 1e5} * tasks});
  };
  EXPECT_LT(cost_of(1).cpu, cost_of(1).cuda);
  EXPECT_DOUBLE_EQ(cost_of(500).cuda, cost_of(1).cuda);
  EXPECT_LT(100 * cost_of(1e5).cuda, cost_of(1e5).cpu);
}

TEST(GridSamples, ReachTheRarePathsOfTheKernels) {
  const auto any_task = [](const char* name, auto condition) {
    const Recipe& recipe = *std::ranges::find(all_recipes(), name, &Recipe::name);
    return std::ranges::any_of(fixture_of(recipe).plan.footprints.values, condition);
  };
  EXPECT_TRUE(any_task("steep", [](const Footprint& task) { return task.rule == Rule::steep; }));
  EXPECT_TRUE(any_task("distributed", [](const Footprint& task) { return task.rule == Rule::stepped; }));
  for (const char* const name : {"wide", "wide and skewed"}) {
    EXPECT_TRUE(any_task(name, [](const Footprint& task) { return task.box(0).size() > 64; })) << name;
  }
  const int plain_degree = Fixture(make_sample({.cell = Cell::acute, .tasks = 1})).plan.levels[0].lattice.plain_degree;
  EXPECT_TRUE(any_task("acute", [&](const Footprint& task) { return task.degree > plain_degree; }));
  EXPECT_TRUE(any_task("acute", [&](const Footprint& task) { return task.degree <= plain_degree; }));
  EXPECT_GT(fixture_of(all_recipes()[0]).plan.chunks.size(), 2);
}

}  // namespace
}  // namespace ewald::grid
