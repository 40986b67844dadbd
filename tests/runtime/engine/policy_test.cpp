#include <gmock/gmock.h>

#include <latch>
#include <map>
#include <semaphore>
#include <set>
#include <thread>

#include "codelets/core/error.hpp"
#include "runtime/engine/prefer_gpus.hpp"
#include "runtime/engine/series.hpp"
#include "runtime/engine/session/environment.hpp"
#include "tests/runtime/engine/probes.hpp"
#include "tests/support/engines.hpp"
#include "tests/support/files.hpp"

namespace ewald::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::ThrowsMessage;

/// Host-only: reads one buffer, writes another, and calls a function.
struct Convert {
  static constexpr char name[] = "probe.convert";
  using Params = std::function<void()>;
  static Cost cost(const Params& /*unused*/) { return {1e-4, 0}; }
  static void cpu(const Params& function, In<double> /*from*/, Out<double> /*to*/) { function(); }
};

/// Multiply, claiming the time that the test gives it.
struct Claiming {
  static constexpr char name[] = "probe.claiming";
  using Params = Cost;
  static Cost cost(const Params& claim) { return claim; }
  static void cpu(const Params& /*claim*/, In<double> values, In<double> factors, Out<double> product) {
    Multiply::cpu({}, values, factors, product);
  }
#ifdef EWALD_WITH_CUDA
  static void cuda(Stream stream, const Params& /*claim*/, In<double> values, In<double> factors, Out<double> product) {
    Multiply::cuda(stream, {}, values, factors, product);
  }
#endif
};

std::map<std::uint64_t, std::set<std::string>> workers_by_item(Engine& engine) {
  engine.wait_for_all();
  std::map<std::uint64_t, std::set<std::string>> workers;
  for (const TraceEvent& event : engine.take_statistics().trace) {
    if (event.item > 0) workers[event.item].insert(event.lane);
  }
  return workers;
}

TEST(OurPolicy, RunsByPriorityThenWhatFreesMemoryThenOlderItems) {
  Engine& engine = fresh_engine({.cpus = 1, .gpus = 0, .sched = "ewald"});
  const Buffer<double> filled = engine.temporary<double>(1000), none;
  std::latch is_busy(1), may_go_on(1);
  std::vector<std::string> order;
  const auto note = [&](const char* name) { return [&order, name] { order.emplace_back(name); }; };
  const auto hold = [&] {
    is_busy.count_down();
    may_go_on.wait();
  };
  Item older(engine), younger(engine);
  older.submit<Convert>([] {}, none, filled);
  older.submit<Convert>(hold, filled, none);
  is_busy.wait();
  younger.submit<Convert>(note("younger"), none, engine.temporary<double>(10));
  older.submit<Convert>(note("older"), none, engine.temporary<double>(10));
  younger.submit<Convert>(note("frees"), filled, engine.temporary<double>(10));
  younger.set_priority(1);
  younger.submit<Convert>(note("urgent"), none, none);
  may_go_on.count_down();
  older.finish().get();
  younger.finish().get();
  EXPECT_THAT(order, ElementsAre("urgent", "frees", "older", "younger"));
}

TEST(OurPolicy, SpreadsChainsOverMemoriesAndLeavesTheirDataThere) {
  Engine& engine = two_node_engine({.sched = "ewald", .trace = true});
  std::latch both_run(2);
  std::vector<Future<void>> chains;
  for (int chain = 0; chain < 2; ++chain) {
    Item item(engine);
    const Buffer<double> frame = engine.temporary<double>(1 << 22, "frame");
    item.submit<Convert>([&] { both_run.arrive_and_wait(); }, Buffer<double>(), frame);
    for (int stage = 0; stage < 10; ++stage) item.submit<Invoke>([] {}, frame);
    chains.push_back(item.finish());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // Its first task is then overdue.
  }
  const auto workers = workers_by_item(engine);
  EXPECT_EQ(workers.at(1).size(), 1);
  EXPECT_EQ(workers.at(2).size(), 1);
  EXPECT_NE(workers.at(1), workers.at(2));
}

TEST(OurPolicy, GivesACoreOnlyWhatItEndsBeforeTheGpu) {
  if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU here";
  for (const auto& [claim, on_cores] : {std::pair{Cost{1e3, 1e-4}, 0}, {Cost{1e-6, 1e3}, 20}}) {
    Engine& engine = fresh_engine({.cpus = 2, .gpus = 1, .sched = "ewald"});
    const Buffer<const double> one = constant_of(engine, {1});
    Item item(engine);
    for (int i = 0; i < 20; ++i) item.submit<Claiming>(claim, one, one, engine.temporary<double>(1));
    item.finish().get();
    EXPECT_EQ(engine.take_statistics().codelets[Claiming::name].cpu, on_cores);
  }
}

TEST(OurPolicy, LetsAnIdleWorkerTakeOverWhatWaitsBehindALateTask) {
  Engine& engine = two_node_engine({.sched = "ewald"});
  constexpr int others = 20;
  std::counting_semaphore<others> ended(0);
  std::latch all_wait(1);
  int overtaken = 0;
  const auto be_late = [&] {
    while (overtaken < others && ended.try_acquire_for(std::chrono::seconds(5))) ++overtaken;
  };
  const auto be_quick = [&] {
    all_wait.wait();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    ended.release();
  };
  Item item(engine);
  item.submit<Convert>(be_late, Buffer<double>(), Buffer<double>());
  for (int i = 0; i < others; ++i) item.submit<Convert>(be_quick, Buffer<double>(), Buffer<double>());
  all_wait.count_down();
  item.finish().get();
  EXPECT_EQ(overtaken, others);
}

TEST(Owners, KeepTheirTasksOnOneGpuEach) {
  Engine& engine = fresh_engine({.cpus = gpu_count() > 0 ? 0 : 2, .sched = "ewald", .trace = true});
  const Buffer<const double> one = constant_of(engine, {1});
  Item item(engine);
  for (std::size_t i = 0; i < 64; ++i) {
    item.set_owner(i / 16);
    item.submit<Claiming>({1e-3, 1e-3}, one, one, engine.temporary<double>(1));
  }
  item.finish().get();
  std::map<std::size_t, std::set<std::string>> workers;
  std::set<std::string> busy;
  for (const TraceEvent& event : engine.take_statistics().trace) {
    if (event.item == 0) continue;
    workers[event.submission.owner.value_or(99)].insert(event.lane);
    busy.insert(event.lane);
  }
  EXPECT_THAT(workers, ElementsAre(Key(0), Key(1), Key(2), Key(3)));
  if (engine.workers().cuda == 0) return;
  for (const auto& [owner, own] : workers) EXPECT_EQ(own.size(), 1) << owner;
  EXPECT_EQ(busy.size(), std::min(engine.workers().cuda, 4));
}

TEST(PreferGpus, KeepsAnItemOffCoresThatWouldBeFaster) {
  if (gpu_count() == 0) GTEST_SKIP() << "no GPU here";
  Engine& engine = fresh_engine({.cpus = 2, .gpus = 1, .sched = "ewald"});
  const auto tasks_for = [&](Cost whole, bool prefers) {
    Item item(engine);
    if (prefers) prefer_gpus(item);
    item.place<Claiming>(whole, 1000);
    return item.split(whole, 1000).size();
  };
  EXPECT_EQ(tasks_for({30, 0.2}, false), 8);
  EXPECT_EQ(tasks_for({0.1, 0.2}, false), 3 * 16);
  EXPECT_EQ(tasks_for({0.1, 0.2}, true), 8);
}

TEST(UsersPolicy, LoadsByPathOrByVariableAndDecides) {
  const std::string library = build_path("lib/libby_item.so");
  detail::ScopedEnvironment environment;
  for (const std::string& name : {library, std::string("by_item")}) {
    Engine& engine = fresh_engine({.cpus = 2, .gpus = 0, .sched = name, .grain = 10, .trace = true});
    EXPECT_EQ(engine.policy(), "by_item");
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(scaled_sum(engine, constant_of(engine, ramp(100)), constant_of(engine, {2})).get(), 10100);
    }
    const auto workers = workers_by_item(engine);
    EXPECT_THAT(workers.at(1), ElementsAre("cpu 1"));
    EXPECT_THAT(workers.at(2), ElementsAre("cpu 0"));
    environment.set("STARPU_SCHED_LIB", library);
  }
}

TEST(Policy, IsNamedInAnyLetterCase) { EXPECT_EQ(fresh_engine({.sched = " DMDA "}).policy(), "dmda"); }

TEST(UsersPolicy, ThatCannotBeFoundIsAnErrorAndNeverAnotherPolicy) {
  const auto refusal = [](const char* part) { return ThrowsMessage<InputError>(HasSubstr(part)); };
  EXPECT_THAT([] { fresh_engine({.sched = "./missing.so"}); }, refusal("missing.so"));
  EXPECT_THAT([] { fresh_engine({.sched = "libm.so.6"}); }, refusal("unknown scheduling policy"));
  detail::ScopedEnvironment environment;
  environment.set("STARPU_SCHED_LIB", "libm.so.6");
  EXPECT_THAT([] { fresh_engine({.sched = "mine"}); }, refusal("must export starpu_get_sched_lib_policy"));
  environment.set("STARPU_SCHED_LIB", build_path("lib/libby_item.so"));
  EXPECT_THAT([] { fresh_engine({.sched = "by_iten"}); }, refusal("unknown scheduling policy 'by_iten'"));
}

TEST(Series, HasNoRoomWhileItsThreadHasEnoughUnderWay) {
  Engine& engine = fresh_engine({.cpus = 2, .gpus = 0});
  const Buffer<const double> one = constant_of(engine, {1});
  const Buffer<double> gate = engine.temporary<double>(1);
  std::latch opened(1);
  Item closed(engine);
  closed.submit<Convert>([&] { opened.wait(); }, Buffer<double>(), gate);
  Series series(engine, 100);
  std::vector<Future<void>> units;
  while (series.room() > 0) {
    series.take();
    Item item(engine);
    item.submit<Multiply>({}, gate, one, engine.temporary<double>(1));
    units.push_back(item.finish());
  }
  EXPECT_EQ(units.size(), 4);
  opened.count_down();
  series.wait_until([&] { return series.room() > 0; });
  closed.finish().get();
}

TEST(Series, KeepsEachUnitOnOneKindOfWorker) {
  Engine& engine = fresh_engine({.cpus = 4, .sched = "ewald", .trace = true});
  const Buffer<const double> values = constant_of(engine, ramp(1 << 16)), two = constant_of(engine, {2});
  constexpr std::size_t units = 200;
  Series series(engine, units);
  std::vector<Future<double>> sums;
  while (sums.size() < units) {
    series.wait_until([&] { return series.room() > 0; });
    const Series::Turn turn = series.take();
    sums.push_back(scaled_sum(engine, values, two, false, {1e-2, 1e-4}));
  }
  EXPECT_EQ(series.room(), 0);
  EXPECT_THROW(static_cast<void>(series.take()), std::logic_error);
  for (Future<double>& sum : sums) EXPECT_EQ(sum.get(), 65536.0 * 65537);
  for (const auto& [item, workers] : workers_by_item(engine)) {
    EXPECT_EQ(workers.begin()->substr(0, 3), workers.rbegin()->substr(0, 3)) << "item " << item;
  }
}

}  // namespace
}  // namespace ewald::testing
