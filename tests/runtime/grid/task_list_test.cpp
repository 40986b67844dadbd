#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>
#include <thread>

#include "codelets/core/error.hpp"
#include "runtime/engine/transfer_pieces.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/grid/passes.hpp"
#include "tests/codelets/grid/reference.hpp"
#include "tests/support/backends.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::grid {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using testing::shared_engine;
using ::testing::ThrowsMessage;
using Values = std::vector<double>;

constexpr double poison = std::numeric_limits<double>::quiet_NaN();

Array<double> pinned(Engine& engine, const Values& values) {
  Array<double> array = engine.array<double>(values.size());
  std::ranges::copy(values, array.begin());
  return array;
}

Values collocate(Engine& engine, const TaskList& list, const Sample& sample, Function function) {
  std::vector<Array<double>> grids;
  for (const Level& level : sample.levels) grids.push_back(pinned(engine, Values(level.size(), poison)));
  list.collocate(function, pinned(engine, sample.pab), grids).get();
  Values all;
  for (const Array<double>& grid : grids) all.insert(all.end(), grid.begin(), grid.end());
  return all;
}

reference::Integrals integrate(Engine& engine, const TaskList& list, const Sample& sample,
                               const IntegrateOptions& options) {
  std::vector<Array<double>> potentials;
  for (const Values& potential : sample.potentials) potentials.push_back(pinned(engine, potential));
  const Array<double> hab = pinned(engine, Values(sample.matrix_size, poison));
  const Array<double> pab = options.forces || options.virial ? pinned(engine, sample.pab) : Array<double>{};
  const Derivatives result = list.integrate(options, potentials, pab, hab).get();
  return {{hab.begin(), hab.end()}, result.forces, {result.virial.begin(), result.virial.end()}};
}

void expect_reference(Engine& engine, const TaskList& list, const Sample& sample) {
  EXPECT_TRUE(is_close(collocate(engine, list, sample, Function::AB), joined(reference::collocate(sample, "AB"))));
  const reference::Integrals result = integrate(engine, list, sample, {true, true, true});
  const reference::Integrals expected = reference::integrate(sample, true);
  EXPECT_TRUE(is_close(result.hab, expected.hab));
  EXPECT_TRUE(is_close(result.forces, expected.forces));
  EXPECT_TRUE(is_close(result.virial, expected.virial));
}

/// Every result of a list, end to end.
Values all_results(Engine& engine, const Sample& sample) {
  const TaskList list(engine, sample.problem());
  const reference::Integrals result = integrate(engine, list, sample, {false, true, true});
  return joined({collocate(engine, list, sample, Function::DADB), result.hab, result.forces, result.virial});
}

Values combined(double a, const Values& x, double b, const Values& y) {
  Values sum(x.size());
  std::ranges::transform(x, y, sum.begin(), [=](double first, double second) { return a * first + b * second; });
  return sum;
}

/// The sum of products, and of their sizes, which sets the scale of its rounding error.
std::pair<double, double> dot(const Values& x, const Values& y) {
  std::pair<double, double> sums;
  for (std::size_t i = 0; i < x.size(); ++i) sums = {sums.first + x[i] * y[i], sums.second + std::abs(x[i] * y[i])};
  return sums;
}

/// Every task this many times in a row, and the levels in order.
Sample repeated_by_level(Sample sample, std::size_t times) {
  std::vector<std::size_t> order(sample.level.size() * times);
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = i / times;
  std::ranges::stable_sort(order, {}, [&](std::size_t task) { return sample.level[task]; });
  const auto reorder = [&](auto& column, std::size_t width) {
    const auto once = std::exchange(column, {});
    for (const std::size_t task : order) column.insert(column.end(), &once[width * task], &once[width * task] + width);
  };
  for (std::vector<int>* column : {&sample.level, &sample.block, &sample.iatom, &sample.iset, &sample.ipgf,
                                   &sample.jatom, &sample.jset, &sample.jpgf, &sample.border_mask}) {
    reorder(*column, 1);
  }
  reorder(sample.radius, 1);
  reorder(sample.rab, 3);
  return sample;
}

/// It also has more tasks than a GPU's warps are dealt at the start.
TEST(GridTaskList, ALongListIsTheSumOfItsTasks) {
  const Sample once = make_sample({.tasks = 50, .lmax = 1, .steps = 2});
  const std::size_t times = fewest_shared_tasks / once.level.size() + 1;
  const Sample sample = repeated_by_level(once, times);
  const auto multiple = [&](const Values& values) { return combined(static_cast<double>(times), values, 0, values); };
  Engine& engine = shared_engine();
  const TaskList list(engine, sample.problem());
  EXPECT_TRUE(
      is_close(collocate(engine, list, sample, Function::AB), multiple(joined(reference::collocate(once, "AB")))));
  EXPECT_TRUE(is_close(integrate(engine, list, sample, {}).hab, multiple(reference::integrate(once, false).hab)));
}

TEST(GridTaskList, CoresSortALongListByLevelAndGiveTheBitsOfOne) {
  const Sample once = make_sample({.cell = Cell::skewed, .tasks = 50, .lmax = 0, .steps = 2});
  const Sample sample = repeated_by_level(once, fewest_shared_tasks / once.level.size() + 1);
  const auto results_on = [&](int cpus, std::size_t sorting_tasks) {
    Engine& engine = testing::fresh_engine({.cpus = cpus, .gpus = 0});
    const Counts counts = TaskList(engine, sample.problem()).counts(Function::AB);
    EXPECT_EQ(engine.take_statistics().codelets["grid.sort_level"].cpu, sorting_tasks);
    return std::pair{counts, all_results(engine, sample)};
  };
  const auto alone = results_on(1, 0);
  EXPECT_TRUE(results_on(3, std::set(once.level.begin(), once.level.end()).size()) == alone);
  testing::stop_engine();
}

TEST(GridTaskList, MatchesTheReferenceWhileOneListIsReplacedByOthersOfAnySize) {
  Engine& engine = shared_engine();
  TaskList list(engine, make_sample({.tasks = 2}).problem());
  for (const Recipe& recipe : all_recipes()) {
    SCOPED_TRACE(recipe.name);
    const Sample sample = make_sample(recipe);
    list.replace(sample.problem());
    expect_reference(engine, list, sample);
  }
}

TEST(GridTaskList, IdentitiesHoldOnRandomLists) {
  Engine& engine = shared_engine();
  for (unsigned seed = 20; seed < 26; ++seed) {
    SCOPED_TRACE(seed);
    const Sample sample = make_sample({.seed = seed, .cell = Cell(seed % 3), .tasks = 100, .distributed = seed >= 23});
    const TaskList list(engine, sample.problem());
    const auto rho = [&](Function first, int axis = 0) {
      return collocate(engine, list, sample, Function(static_cast<int>(first) + axis));
    };
    const Values potential = joined(sample.potentials);
    Values weighted = sample.pab;  // Block 4i + j has the atoms i and j, and counts twice unless they are one.
    for (int block = 0; block < 16; ++block) {
      const auto functions = [&](int atom) { return sample.basis_sets[sample.kinds[atom]].nsgf; };
      for (int i = 0; i < functions(block / 4) * functions(block % 4) && block / 4 != block % 4; ++i) {
        weighted[sample.block_offsets[block] + i] *= 2;
      }
    }
    for (const bool tau : {false, true}) {
      const auto [energy, scale] = dot(potential, rho(tau ? Function::DADB : Function::AB));
      EXPECT_NEAR(dot(weighted, integrate(engine, list, sample, {.tau = tau}).hab).first, energy, 1e-13 * scale);
    }
    const Values two_axes = combined(0.5, rho(Function::DX), 0.5, rho(Function::DY));
    EXPECT_TRUE(is_close(rho(Function::DADB), combined(1, two_axes, 0.5, rho(Function::DZ))));
    const int axis = static_cast<int>(seed / 2 % 3);
    const Values on_a = rho(Function::DAB_X, axis);
    const Values on_b = rho(Function::ADB_X, axis);
    EXPECT_TRUE(is_close(rho(Function::DABpADB_X, axis), combined(-1, on_a, -1, on_b)));
    EXPECT_TRUE(is_close(rho(Function::ADBmDAB_X, axis), combined(1, on_a, -1, on_b)));
    const Values forces = integrate(engine, list, sample, {.forces = true}).forces;
    double total = 0;
    for (std::size_t i = axis; i < forces.size(); i += 3) total += forces[i];
    const auto [slope, scale] = dot(potential, rho(Function::DABpADB_X, axis));
    EXPECT_NEAR(total, -slope, 1e-13 * scale);
  }
}

TEST(GridTaskList, KeepsItsAccuracyInAnAcuteCellAtEveryDegree) {
  for (const int lmax : {0, 1, 2, 3, 5}) {
    SCOPED_TRACE(lmax);
    const Sample sample = make_sample(
        {.cell = Cell::acute, .tasks = lmax < 5 ? 4 : 1, .lmax = lmax, .steps = 4, .decay = 25, .highest_only = true});
    const TaskList list(shared_engine(), sample.problem());
    expect_reference(shared_engine(), list, sample);
    const Values expected = joined(reference::collocate(sample, "DZDZ"));
    EXPECT_TRUE(is_close(collocate(shared_engine(), list, sample, Function::DZDZ), expected));
  }
}

TEST(GridTaskList, BlocksThatShareElementsAddUp) {
  Sample sample = make_sample({.tasks = 60, .lmax = 1, .steps = 3});
  for (int& offset : sample.block_offsets) offset = offset / 300 * 300 + offset % 2 * 7;  // The same, or overlapping.
  sample.pab.resize(sample.matrix_size += 7);
  ASSERT_LT(std::set(sample.block_offsets.begin(), sample.block_offsets.end()).size(), 12);
  expect_reference(shared_engine(), TaskList(shared_engine(), sample.problem()), sample);
  Engine& fine = testing::fresh_engine({.grain = 1});
  expect_reference(fine, TaskList(fine, sample.problem()), sample);
}

TEST(GridTaskList, AnEmptyListGivesZeros) {
  Engine& engine = shared_engine();
  Sample sample = make_sample({.tasks = 0});
  for (int pass = 0; pass < 2; ++pass) {
    const TaskList list(engine, sample.problem());
    EXPECT_THAT(collocate(engine, list, sample, Function::DXDY), Each(0.0));
    const reference::Integrals result = integrate(engine, list, sample, {true, true, true});
    EXPECT_THAT(joined({result.hab, result.forces, result.virial}), Each(0.0));
    EXPECT_EQ(result.forces.size(), 15);
    EXPECT_EQ(list.counts(Function::AB), Counts{});
    sample.block_offsets.clear();
    sample.pab.clear();
    sample.matrix_size = 0;
  }
}

TEST(GridTaskList, StoredPointsBeyondThePeriodAndLevelsWithoutPointsStayEmpty) {
  Sample sample = make_sample({.cell = Cell::skewed, .tasks = 20, .lmax = 1});
  sample.levels[0].npts_global = {20, 30, 15};
  sample.levels[1].npts_local = {0, 7, 3};
  sample.potentials[1].clear();
  expect_reference(shared_engine(), TaskList(shared_engine(), sample.problem()), sample);
}

TEST(GridTaskList, TheVirialNeedsNoForces) {
  const Sample sample = make_sample({.tasks = 10});
  const TaskList list(shared_engine(), sample.problem());
  const reference::Integrals result = integrate(shared_engine(), list, sample, {.virial = true});
  EXPECT_TRUE(result.forces.empty());
  EXPECT_TRUE(is_close(result.virial, reference::integrate(sample, false).virial));
}

TEST(GridTaskList, CountsTasksByRuleAndDegreeButNotSkippedOnes) {
  Sample sample = make_sample({.tasks = 4, .lmax = 7, .highest_only = true});
  sample.radius[0] = 0;
  sample.border_mask[1] = 63;
  const TaskList list(shared_engine(), sample.problem());
  const auto at = [](std::size_t degree) {
    Counts counts{};
    counts[0][degree] = 2;
    counts[1][degree] = 1;
    return counts;
  };
  EXPECT_EQ(list.counts(Function::AB), at(14));
  EXPECT_EQ(list.counts(Function::CORE_Y), at(16));
  EXPECT_EQ(list.counts(Function::ARDBmDARB_ZX), at(17));
  EXPECT_EQ(list.counts(Function::DZDZ), at(18));
  EXPECT_EQ(list.counts({.forces = true}), at(15));
  EXPECT_EQ(list.counts({true, true, true}), at(19));
}

TEST(GridTaskList, TakesTheCallersOwnMemoryOnTheHostAndOnADevice) {
  const Sample sample = make_sample({});
  const TaskList list(shared_engine(), sample.problem());
  const Values expected_grids = joined(reference::collocate(sample, "AB"));
  const reference::Integrals expected = reference::integrate(sample, false);
  for (const testing::Backend& backend : testing::all_backends()) {
    if (!backend.available || (backend.is_cuda() && shared_engine().workers().cuda == 0)) continue;
    SCOPED_TRACE(backend.name);
    testing::Staging staging(backend);
    const auto place = [&](const Values& values, Access access) {
      return std::span{static_cast<double*>(staging.stage(values.data(), values.size() * 8, access)), values.size()};
    };
    Grids grids = sample.potentials;
    Values hab(sample.matrix_size + 3);
    std::vector<std::span<double>> outputs;
    std::vector<std::span<const double>> potentials;
    for (std::size_t level = 0; level < grids.size(); ++level) {
      outputs.push_back(place(grids[level], Access::write));
      potentials.emplace_back(place(sample.potentials[level], Access::read));
    }
    const std::span<const double> pab = place(sample.pab, Access::read);
    const std::span<double> own_hab = place(hab, Access::write);
    Future<void> collocation = list.collocate(Function::AB, pab, outputs);
    const Derivatives result = list.integrate({.forces = true}, potentials, pab, own_hab).get();
    collocation.get();
    staging.finish();
    EXPECT_TRUE(is_close(joined(grids), expected_grids));
    EXPECT_TRUE(is_close(hab, joined({expected.hab, Values(3)})));
    EXPECT_TRUE(is_close(result.forces, expected.forces));
  }
}

TEST(GridTaskList, CoresShareTheCopyOfLongMemoryBesideAGpu) {
  Engine& engine = shared_engine();
  Values source(300'001);
  std::iota(source.begin(), source.end(), 0.5);
  Values target(source.size() + 2, -1);
  engine.take_statistics();
  Item item(engine);
  scatter_in_pieces(item, gather_in_pieces(item, source, "values"), std::span{target}.subspan(1, source.size()));
  item.finish().get();
  EXPECT_TRUE(target == joined({{-1}, source, {-1}}));
  const Workers workers = engine.workers();
  const bool is_shared = workers.cuda > 0 && workers.cpu + workers.host_only > 1;
  EXPECT_EQ(engine.take_statistics().codelets.contains(Concatenate::name), is_shared);
}

TEST(GridTaskList, ThreadsMayCallAtOnceAndACallOutlivesItsList) {
  Engine& engine = shared_engine();
  const Sample sample = make_sample({.tasks = 200, .lmax = 1});
  TaskList list(engine, sample.problem());
  const Values expected = collocate(engine, list, sample, Function::AB);
  {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&] { EXPECT_TRUE(is_close(collocate(engine, list, sample, Function::AB), expected)); });
    }
  }
  Grids grids = sample.potentials;
  Future<void> late =
      list.collocate(Function::AB, sample.pab, std::vector<std::span<double>>(grids.begin(), grids.end()));
  list.replace(make_sample({.tasks = 0}).problem());
  late.get();
  EXPECT_TRUE(is_close(joined(grids), expected));
}

struct Fault {
  const char* message;
  void (*make)(Sample&);
};

TEST(GridTaskList, RefusesInvalidProblemsAndKeepsTheOldList) {
  const Fault faults[] = {
      {"tasks/level[3] is 4, but there are 4 levels", [](Sample& s) { s.level[3] = 4; }},
      {"tasks/iatom[3] is -1", [](Sample& s) { s.iatom[3] = -1; }},
      {"tasks/jset[3] is 9", [](Sample& s) { s.jset[3] = 9; }},
      {"tasks/ipgf[3] is 3", [](Sample& s) { s.ipgf[3] = 3; }},
      {"tasks/block[3] is 17", [](Sample& s) { s.block[3] = 17; }},
      {"an earlier task gives that block", [](Sample& s) { std::ranges::fill(s.block, 0); }},
      {"tasks/border_mask[3] is 64", [](Sample& s) { s.border_mask[3] = 64; }},
      {"tasks/radius[3] is -1", [](Sample& s) { s.radius[3] = -1; }},
      {"tasks/radius[3] is 1e+30, but the limit", [](Sample& s) { s.radius[3] = 1e30; }},
      {"tasks/rab[1][1] is nan", [](Sample& s) { s.rab[4] = poison; }},
      {"tasks/rab has 3 values", [](Sample& s) { s.rab.resize(3); }},
      {"steps from the origin", [](Sample& s) { std::ranges::fill(s.positions, 1e300); }},
      {"atoms/kind[1] is 3", [](Sample& s) { s.kinds[1] = 3; }},
      {"exponents (zet) of task", [](Sample& s) { std::ranges::fill(s.basis_sets[0].zet, -9); }},
      {"basis/1/lmax[0] is 8", [](Sample& s) { s.basis_sets[1].lmax[0] = 8; }},
      {"basis/1/lmin[0] is 3", [](Sample& s) { s.basis_sets[1].lmin[0] = 3; }},
      {"basis/0/npgf[0] is 3", [](Sample& s) { s.basis_sets[0].npgf[0] = s.basis_sets[0].lmax[0] = 3; }},
      {"basis/0/nsgf_set[2] is 50", [](Sample& s) { s.basis_sets[0].nsgf_set[2] = 50; }},
      {"ends past the 10 of blocks/pab", [](Sample& s) { s.matrix_size = 10; }},
      {"blocks/offset[2] is -5", [](Sample& s) { s.block_offsets[2] = -5; }},
      {"points, but the limit is 1e+10",
       [](Sample& s) {
         s.levels[1].npts_local = {2200, 2200, 2200};
       }},
      {"levels/npts_global[1][2] is 0", [](Sample& s) { s.levels[1].npts_global[2] = 0; }},
      {"needs a diagonal dh", [](Sample& s) { s.levels[1].dh[0][1] = 0.1; }},
      {"levels/dh_inv[2] is not the inverse", [](Sample& s) { s.levels[2].dh_inv[0][0] = 1; }},
      {"does not fit level 0", [](Sample& s) { s.levels[0].npts_local[1] = 4; }},
      {"33 levels, but the limit is 32", [](Sample& s) { s.levels.resize(33); }}};
  const Sample good = make_sample({});
  TaskList list(shared_engine(), good.problem());
  for (const Fault& fault : faults) {
    Sample sample = good;
    fault.make(sample);
    EXPECT_THAT([&] { list.replace(sample.problem()); }, ThrowsMessage<InputError>(HasSubstr(fault.message)));
  }
  expect_reference(shared_engine(), list, good);
}

TEST(GridTaskList, RefusesCallsWhoseMemoryIsTooShort) {
  Sample sample = make_sample({});
  const TaskList list(shared_engine(), sample.problem());
  std::vector<std::span<double>> grids(sample.potentials.begin(), sample.potentials.end());
  const std::vector<std::span<const double>> potentials(grids.begin(), grids.end());
  const std::span<double> whole = sample.pab;
  const auto says = [](const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); };
  EXPECT_THAT([&] { list.collocate(Function::AB, whole.first(5), grids).get(); }, says("pab has 5 values"));
  EXPECT_THAT([&] { list.collocate(Function(434), whole, grids).get(); }, says("434 is not the code"));
  EXPECT_THAT([&] { list.integrate({}, potentials, {}, whole.first(5)).get(); }, says("hab has 5 values"));
  EXPECT_THAT([&] { list.integrate({.forces = true}, potentials, {}, whole).get(); }, says("pab has 0 values"));
  grids[1] = grids[1].first(7);
  EXPECT_THAT([&] { list.collocate(Function::AB, whole, grids).get(); }, says("grid 1 has 7 values"));
  grids.pop_back();
  EXPECT_THAT([&] { list.collocate(Function::AB, whole, grids).get(); }, says("3 grids were given"));
}

TEST(GridTaskList, IndexesGridsOfMoreThanTwoGibibytes) {
  EWALD_SKIP_UNLESS_FULL();
  Sample sample = make_sample({.tasks = 12, .lmax = 1, .distributed = true});
  sample.levels[0].npts_global = sample.levels[0].npts_local = {660, 650, 670};
  sample.levels[0].shift_local = {0, 0, 9};  // Puts the tasks in the last planes.
  sample.potentials[0].resize(sample.levels[0].size());
  for (std::size_t i = 0; i < sample.potentials[0].size(); ++i) sample.potentials[0][i] = static_cast<double>(i % 977);
  const TaskList list(shared_engine(), sample.problem());
  const Grids expected = reference::collocate(sample, "AB");
  ASSERT_TRUE(std::any_of(expected[0].begin() + (1 << 28), expected[0].end(), [](double value) { return value != 0; }));
  const std::vector<std::span<const double>> potentials(sample.potentials.begin(), sample.potentials.end());
  Values hab(sample.matrix_size);
  list.integrate({}, potentials, {}, hab).get();
  EXPECT_TRUE(is_close(hab, reference::integrate(sample, false).hab));
  Grids& grids = sample.potentials;
  list.collocate(Function::AB, sample.pab, std::vector<std::span<double>>(grids.begin(), grids.end())).get();
  EXPECT_TRUE(is_close(grids[0], expected[0]));
}

TEST(GridGraphs, SplitALevelAndLeaveItsSlabsToALargerGraph) {
  Engine& engine = testing::fresh_engine({.grain = 1});
  const Sample sample = make_sample({.tasks = 1000, .lmax = 0});  // Enough to be dealt out to shares.
  const TaskList list(engine, sample.problem());
  Grids grids = sample.potentials;
  Item item(engine);
  const std::vector<Slab> slabs = list.collocate(item, Function::AB, pinned(engine, sample.pab));
  for (const Slab& slab : slabs) {
    const std::size_t plane = slab.values.size() / slab.planes.count;
    scatter(item, slab.values, Strided<double>{&grids[slab.level][slab.planes.first * plane], slab.values.size()});
  }
  item.finish().get();
  EXPECT_GT(std::ranges::count(slabs, 0, &Slab::level), 1);
  EXPECT_TRUE(is_close(joined(grids), joined(reference::collocate(sample, "AB"))));
  expect_reference(engine, list, sample);
}

TEST(GridGraphs, AreCutForEveryCoreWhenTheMatrixIsMostOfTheWork) {
  Engine& engine = testing::fresh_engine({.cpus = 2, .gpus = 0});
  const auto chunks_for = [&](int lmax) {
    const Sample sample = make_sample({.tasks = 300, .lmax = lmax, .steps = 1, .highest_only = true});
    return Plan(engine, sample.problem()).chunks.size();
  };
  EXPECT_EQ(chunks_for(1), 1);
  EXPECT_EQ(chunks_for(5), 4);
}

TEST(GridGraphs, TakeAListWithLargePolynomialsInPassesThatTheWorkersDoNotChange) {
  constexpr int times = 3000;
  const Sample once = make_sample({.tasks = 30, .lmax = 1, .steps = 1, .highest_only = true});
  const Sample sample = repeated(once, times);
  const auto scaled = [](const Values& values) { return combined(times, values, 0, values); };
  const auto in_passes = [&](Engine& engine) {
    Temporaries temporaries(engine, nullptr);
    EXPECT_GT(Passes(temporaries, Plan(engine, sample.problem()), 4, "").list().size(), 1);
    return collocate(engine, TaskList(engine, sample.problem()), sample, Function::DXDY);
  };
  Engine& engine = shared_engine();
  EXPECT_TRUE(is_close(in_passes(engine), scaled(joined(reference::collocate(once, "DXDY")))));
  const reference::Integrals result = integrate(engine, TaskList(engine, sample.problem()), sample, {true, true, true});
  const reference::Integrals expected = reference::integrate(once, true);
  EXPECT_TRUE(is_close(result.hab, scaled(expected.hab)));
  EXPECT_TRUE(is_close(result.virial, scaled(expected.virial)));
  const Values on_one_core = in_passes(testing::fresh_engine({.cpus = 1, .gpus = 0}));
  EXPECT_TRUE(in_passes(testing::fresh_engine({.cpus = 2, .gpus = 0, .grain = 1})) == on_one_core);
}

TEST(GridGraphs, CopyTheTablesOnceAndAfterThatOnlyWhatACallLends) {
  Engine& engine = testing::remote_memory_engine();
  const Sample sample = make_sample({});
  TaskList list(engine, sample.problem());
  const auto both_calls = [&] {
    collocate(engine, list, sample, Function::AB);
    integrate(engine, list, sample, {});
    return engine.take_statistics();
  };
  EXPECT_GT(both_calls().bytes_of("task list"), 0);
  const Statistics second = both_calls();
  EXPECT_EQ(second.bytes_of("task list") + second.bytes_of("basis"), 0);
  EXPECT_EQ(second.bytes_of("pab"), 8 * sample.matrix_size);
  EXPECT_EQ(second.bytes_moved,
            second.bytes_of("pab") + second.bytes_of("hab") + second.bytes_of("grid") + second.bytes_of("potential"));
  list.replace(make_sample({.seed = 2}).problem());
  EXPECT_GT(both_calls().bytes_of("task list"), 0);
}

TEST(GridGraphs, GiveTheSameBitsForEveryPolicyAndWorkerCount) {
  const Sample samples[] = {make_sample({.tasks = 150, .distributed = true}),
                            make_sample({.cell = Cell::skewed, .tasks = 150}), make_sample({.tasks = 3000, .lmax = 0})};
  Values first;
  testing::for_each_cpu_schedule([&](Engine& engine) {
    const Values results =
        joined({all_results(engine, samples[0]), all_results(engine, samples[1]), all_results(engine, samples[2])});
    if (first.empty()) first = results;
    EXPECT_TRUE(results == first);
  });
}

TEST(GridGraphs, GiveTheSameBitsOnGpusWhenReproducible) {
  if (testing::gpu_count() == 0) GTEST_SKIP() << "there is no GPU";
  const Sample sample = make_sample({.tasks = 3000, .distributed = true});
  const Values first = all_results(testing::fresh_engine({.cpus = 0, .gpus = 1, .reproducible = true}), sample);
  const EngineOptions other{.cpus = 2, .sched = "eager", .grain = 1, .reproducible = true};
  EXPECT_TRUE(all_results(testing::fresh_engine(other), sample) == first);
}

}  // namespace
}  // namespace ewald::grid
