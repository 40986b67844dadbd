// The cut for several GPUs, on whatever workers there are.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <thread>

#include "runtime/grid/cuts.hpp"
#include "runtime/grid/function_formula.hpp"
#include "runtime/grid/graphs.hpp"
#include "runtime/grid/passes.hpp"
#include "tests/codelets/grid/reference.hpp"
#include "tests/support/engines.hpp"

namespace ewald::grid {
namespace {

using Values = std::vector<double>;

constexpr double poison = std::numeric_limits<double>::quiet_NaN();

Values collocate(Engine& engine, const Plan& plan, const Sample& sample, Function function) {
  Grids grids;
  for (const Level& level : sample.levels) grids.emplace_back(level.size(), poison);
  std::vector<Target> targets;
  for (Values& grid : grids) targets.emplace_back(std::span{grid});
  Item item(engine);
  submit_collocation(item, plan, formula_of(function), Source(std::span{sample.pab}), targets);
  item.finish().get();
  return joined(grids);
}

reference::Integrals integrate(Engine& engine, const Plan& plan, const Sample& sample, bool tau) {
  std::vector<Source> potentials;
  for (const Values& potential : sample.potentials) potentials.emplace_back(std::span{potential});
  Values hab(sample.matrix_size, poison);
  Item item(engine);
  const Derivatives result = submit_integration(item, plan, {tau, true, true}, potentials,
                                                Source(std::span{sample.pab}), Target(std::span{hab}))
                                 .get();
  return {hab, result.forces, {result.virial.begin(), result.virial.end()}};
}

Values all_results(Engine& engine, const Sample& sample, std::size_t owners, Function function) {
  const Plan plan(engine, sample.problem(), owners);
  const reference::Integrals result = integrate(engine, plan, sample, function != Function::AB);
  return joined({collocate(engine, plan, sample, function), result.hab, result.forces, result.virial});
}

/// Copies of the atoms and their tasks along a longer third axis. The first copy lies across the cell's end.
Sample stacked(const Recipe& recipe, int copies) {
  constexpr int planes_of_copy = 19;
  Sample once = make_sample(recipe);
  for (double& position : once.positions) position /= 6;
  Sample sample = repeated(once, copies);
  const std::size_t tasks = once.level.size();
  const std::array<double, 3> step = once.levels[0].dh[2];
  for (int copy = 1; copy < copies; ++copy) {
    const auto atoms = static_cast<int>(sample.kinds.size());
    const auto blocks = static_cast<int>(sample.block_offsets.size());
    for (std::size_t task = copy * tasks; task < (copy + 1) * tasks; ++task) {
      sample.iatom[task] += atoms;
      sample.jatom[task] += atoms;
      sample.block[task] += blocks;
    }
    for (std::size_t i = 0; i < once.positions.size(); ++i) {
      sample.positions.push_back(once.positions[i] + copy * planes_of_copy * step[i % 3]);
    }
    for (const int offset : once.block_offsets) sample.block_offsets.push_back(offset + sample.matrix_size);
    sample.kinds.insert(sample.kinds.end(), once.kinds.begin(), once.kinds.end());
    sample.pab.insert(sample.pab.end(), once.pab.begin(), once.pab.end());
    sample.matrix_size += once.matrix_size;
  }
  for (std::size_t index = 0; index < sample.levels.size(); ++index) {
    Level& level = sample.levels[index];
    level.npts_global[2] = level.npts_local[2] = static_cast<int>(copies * planes_of_copy * step[2] / level.dh[2][2]);
    Values& potential = sample.potentials[index];
    potential.resize(level.size());
    for (std::size_t i = 0; i < potential.size(); ++i) potential[i] = std::sin(0.37 * static_cast<double>(i));
  }
  return sample;
}

TEST(GridOwners, GiveTheResultsOfTheReference) {
  Engine& engine = testing::shared_engine();
  for (const Cell cell : {Cell::orthorhombic, Cell::skewed}) {
    const Sample sample = stacked({.cell = cell, .tasks = 14, .lmax = 1, .steps = 3}, 7);
    const Plan plan(engine, sample.problem(), 4);
    const Range wrapped = plan.levels[0].planes_of_owner[0];
    ASSERT_LT(wrapped.count, sample.levels[0].npts_local[2]);
    ASSERT_GT(wrapped.end(), sample.levels[0].npts_local[2]);
    EXPECT_TRUE(is_close(collocate(engine, plan, sample, Function::AB), joined(reference::collocate(sample, "AB"))));
    const reference::Integrals result = integrate(engine, plan, sample, false);
    const reference::Integrals expected = reference::integrate(sample, false);
    EXPECT_TRUE(is_close(result.hab, expected.hab));
    EXPECT_TRUE(is_close(result.forces, expected.forces));
    EXPECT_TRUE(is_close(result.virial, expected.virial));
  }
}

TEST(GridOwners, DoNotChangeTheBits) {
  std::vector<Sample> samples{stacked({.tasks = 400, .lmax = 1}, 11),
                              stacked({.cell = Cell::skewed, .tasks = 100, .lmax = 1}, 9),
                              stacked({.cell = Cell::acute, .tasks = 30, .steps = 2.5}, 13), make_sample({.tasks = 0})};
  for (const Recipe& recipe : all_recipes()) samples.push_back(make_sample(recipe));
  Sample& beyond_period = samples.emplace_back(stacked({.cell = Cell::skewed, .tasks = 20, .lmax = 1}, 5));
  beyond_period.levels[0].npts_global = {20, 30, 61};
  beyond_period.levels[1].npts_local = {0, 7, 3};
  beyond_period.potentials[1].clear();
  Engine& engine = testing::fresh_engine({.reproducible = true});
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const Values expected = all_results(engine, samples[i], 1, Function::AB);
    for (const std::size_t owners : {2, 3, 8}) {
      EXPECT_TRUE(all_results(engine, samples[i], owners, Function::AB) == expected)
          << "sample " << i << ", " << owners << " owners";
    }
  }
}

TEST(GridOwners, DoNotChangeTheBitsOfACallInPasses) {
  const Sample sample = repeated(stacked({.tasks = 30, .lmax = 1, .steps = 1, .highest_only = true}, 5), 300);
  Engine& engine = testing::fresh_engine({.reproducible = true});
  const Plan plan(engine, sample.problem(), 3);
  Temporaries temporaries(engine, nullptr);
  const Passes passes(temporaries, plan, max_added_degree, "");
  ASSERT_GT(passes.list().size(), 1);
  ASSERT_GT(passes.list()[0].chunks.end(), passes.list()[1].chunks.first);  // A chunk belongs to both.
  EXPECT_TRUE(all_results(engine, sample, 3, Function::DXDY) == all_results(engine, sample, 1, Function::DXDY));
}

TEST(GridOwners, CallsThatTakeOverEachOthersBuffersGiveTheirOwnResults) {
  const Sample sample = stacked({.tasks = 200, .lmax = 1}, 5);
  Engine& engine = testing::fresh_engine({.reproducible = true});
  const Plan alone(engine, sample.problem(), 1);
  const Plan plan(engine, sample.problem(), 3);
  std::vector<std::jthread> threads;
  for (const Function function : {Function::DX, Function::DY, Function::AB}) {
    threads.emplace_back([&, function] {
      const Values expected = collocate(engine, alone, sample, function);
      const Values forces = integrate(engine, alone, sample, function == Function::AB).forces;
      for (int call = 0; call < 3; ++call) {
        EXPECT_TRUE(collocate(engine, plan, sample, function) == expected);
        EXPECT_TRUE(integrate(engine, plan, sample, function == Function::AB).forces == forces);
      }
    });
  }
}

TEST(GridOwners, EachOfEightUsesAQuarterOfTheMemory) {
  const Sample sample = stacked({.tasks = 300, .lmax = 1, .steps = 3}, 48);
  Engine& engine = testing::fresh_engine({.trace = true});
  const auto most_bytes = [&](std::size_t owners, bool integrates) {
    const Plan plan(engine, sample.problem(), owners);
    engine.take_statistics();
    if (integrates) {
      integrate(engine, plan, sample, false);
    } else {
      collocate(engine, plan, sample, Function::AB);
    }
    std::map<std::size_t, std::map<std::uint64_t, std::uint64_t>> buffers;  // By owner and id.
    for (const TraceEvent& task : engine.take_statistics().trace) {
      for (const BufferUse& use : task.submission.buffers) {
        if (use.access != Access::scratch) buffers[task.submission.owner.value_or(0)][use.id] = use.bytes;
      }
    }
    EXPECT_EQ(buffers.size(), owners);
    std::uint64_t most = 0;
    for (const auto& [owner, sizes] : buffers) {
      std::uint64_t bytes = 0;
      for (const auto& [id, size] : sizes) bytes += size;
      most = std::max(most, bytes);
    }
    return most;
  };
  for (const bool integrates : {false, true}) EXPECT_LE(4 * most_bytes(8, integrates), most_bytes(1, integrates));
  testing::stop_engine();
}

TEST(GridCuts, MakeTheHeaviestPartAsLightAsItCanBe) {
  const std::vector<Weighed> elements{{4}, {4}, {1}, {7, 2}, {2}, {2}, {2}};
  std::vector<double> loads{0, 20, 0, 3};
  std::vector<std::size_t> ends;
  for (const Range& range : cut_minimax(elements, loads)) ends.push_back(range.end());
  EXPECT_EQ(ends, (std::vector<std::size_t>{3, 3, 4, 7}));
  EXPECT_EQ(loads, (Values{9, 20, 9, 9}));
}

}  // namespace
}  // namespace ewald::grid
