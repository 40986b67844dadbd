// Submission, errors and the order of sums.
#include <gmock/gmock.h>

#include <atomic>
#include <cmath>
#include <future>
#include <random>
#include <set>
#include <thread>

#include "runtime/engine/placement/grain.hpp"
#include "runtime/engine/placement/performance_model.hpp"
#include "runtime/engine/session/environment.hpp"
#include "tests/runtime/engine/probes.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Sums, HaveTheSameBitsForEveryScheduleAndDevice) {
  std::mt19937 random(1);
  std::vector<double> values(1500);
  for (double& value : values)
    value = std::ldexp(std::normal_distribution<>()(random), static_cast<int>(random() % 30));
  std::set<double> sums;
  const auto run = [&](Engine& engine) {
    sums.insert(scaled_sum(engine, constant_of(engine, values), constant_of(engine, {0.1})).get());
  };
  for_each_cpu_schedule(run);
  run(shared_engine());
  ASSERT_EQ(sums.size(), 1);
  long double exact = 0;
  for (const double value : values) exact += value * 0.1;
  EXPECT_NEAR(*sums.begin() / static_cast<double>(exact), 1, 1e-12);
}

TEST(Errors, ReachTheirOwnItemWhileOthersFinish) {
  Engine& engine = shared_engine();
  const Buffer<const double> values = constant_of(engine, ramp(100)), factor = constant_of(engine, {2});
  std::vector<Future<double>> sums(30);
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = scaled_sum(engine, values, factor, i % 3 == 1);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (i % 3 == 1) {
      EXPECT_THAT([&] { sums[i].get(); }, ThrowsMessage<std::domain_error>("the probe failed"));
    } else {
      EXPECT_EQ(sums[i].get(), 10100);
    }
    EXPECT_FALSE(sums[i].valid());
  }
}

TEST(Errors, SkipLaterTasksAndFollowTheDataUntilItIsRewritten) {
  Engine& engine = shared_engine();
  const Buffer<const double> values = constant_of(engine, ramp(4)), one = constant_of(engine, {1});
  const Buffer<double> table = engine.temporary<double>(4);
  bool ran = false;
  Item failing(engine);
  failing.submit<Multiply>({.fails = true}, values, one, table);
  failing.submit<Invoke>([&] { ran = true; }, table);
  EXPECT_THROW(failing.finish().get(), std::domain_error);
  EXPECT_FALSE(ran);
  EXPECT_THROW(scaled_sum(engine, table, one).get(), std::domain_error);

  Item mending(engine);
  mending.submit<Multiply>({}, values, one, table);
  mending.finish().get();
  EXPECT_EQ(scaled_sum(engine, table, one).get(), 10);
}

TEST(Errors, RunningOutOfHostMemoryFailsOnlyThatItem) {
  detail::ScopedEnvironment environment;
  environment.set("STARPU_LIMIT_CPU_MEM", "1");  // With no disk to spill to, this limit cannot be kept.
  Engine& engine = fresh_engine({.cpus = 1, .gpus = 0});
  const Buffer<const double> one = constant_of(engine, {1});
  Item item(engine);
  item.submit<Multiply>({}, one, one, engine.temporary<double>(std::size_t{1} << 55));
  EXPECT_THROW(item.finish().get(), std::bad_alloc);
  EXPECT_EQ(scaled_sum(engine, constant_of(engine, ramp(1000000)), one).get(), 1000001e6 / 2);
}

TEST(Errors, AGpuThatRefusesMemoryForGoodFailsOnlyThatItem) {
  if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU here";
  detail::ScopedEnvironment environment;
  environment.set("STARPU_LIMIT_CUDA_MEM", "4000000");  // So StarPU expects room, as when another program has taken it.
  Engine& engine = fresh_engine({.cpus = 0, .gpus = 1});
  const Buffer<const double> one = constant_of(engine, {1});
  Item item(engine);
  item.submit<Multiply>({}, one, one, engine.temporary<double>(std::size_t{1} << 38));
  EXPECT_THROW(item.finish().get(), std::bad_alloc);
  EXPECT_EQ(scaled_sum(engine, constant_of(engine, ramp(1000)), one).get(), 1001e3 / 2);
  stop_engine();
}

TEST(Errors, ARefusedLaunchReachesItsItem) {
  if (gpu_count() == 0) GTEST_SKIP() << "there is no GPU here";
  Engine& engine = fresh_engine({.cpus = 0});
  Item item(engine);
  item.submit<Reverse>({.threads = 4096}, item.output(engine.array<double>(8), "values"), engine.temporary<double>(8));
  EXPECT_THAT([&] { item.finish().get(); }, ThrowsMessage<std::runtime_error>(HasSubstr("probe.reverse")));
  EXPECT_EQ(scaled_sum(engine, constant_of(engine, ramp(4)), constant_of(engine, {1})).get(), 10);
}

TEST(Errors, MisuseIsRefusedAtSubmission) {
  Engine& engine = shared_engine();
  const Buffer<const double> one = constant_of(engine, {1});
  const Buffer<double> buffer = engine.temporary<double>(1, "table");
  Item item(engine);
  EXPECT_THAT([&] { item.submit<Multiply>({}, buffer, one, engine.temporary<double>(1)); },
              ThrowsMessage<std::logic_error>(HasSubstr("nothing has written 'table'")));
  item.submit<Multiply>({}, one, one, buffer);
  EXPECT_THAT([&] { item.submit<Multiply>({}, buffer, one, buffer); },
              ThrowsMessage<std::logic_error>(HasSubstr("given twice")));
  item.finish().get();
  EXPECT_THROW(item.submit<Multiply>({}, one, one, buffer), std::logic_error);
  EXPECT_THROW(Engine{}, std::logic_error);
}

TEST(Items, OneThatIsAbandonedLeavesNoTaskRunning) {
  Engine& engine = shared_engine();
  const auto held = std::make_shared<int>();
  {
    Item item(engine);
    const Buffer<double> order = item.output(engine.array<double>(1), "order");
    for (int i = 0; i < 20; ++i) {
      item.submit<Invoke>([held] { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }, order);
    }
  }
  EXPECT_EQ(held.use_count(), 1);
}

TEST(Items, AFutureThatIsReplacedKeepsLentMemoryUntilItsTasksEnd) {
  auto memory = std::make_shared<int>();
  bool was_alive = false;
  const auto late_look = [&was_alive, watched = std::weak_ptr(memory)] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    was_alive = !watched.expired();
  };
  Item item(shared_engine());
  item.submit_near<Invoke>(memory.get(), late_look, Buffer<double>{});
  Future<void> future = item.finish([owned = std::move(memory)] {});
  future = {};
  EXPECT_TRUE(was_alive);
}

TEST(Items, ManyThreadsSubmitAtOnce) {
  Engine& engine = shared_engine();
  const Buffer<const double> values = constant_of(engine, ramp(64));
  std::vector<std::future<int>> right(4);
  for (std::size_t thread = 0; thread < right.size(); ++thread) {
    right[thread] = std::async(std::launch::async, [&, thread] {
      std::vector<Future<double>> sums(40);
      for (std::size_t i = 0; i < 40; ++i)
        sums[i] = scaled_sum(engine, values, constant_of(engine, {1.0 * (thread + i)}));
      int count = 0;
      for (std::size_t i = 0; i < 40; ++i) count += sums[i].get() == 2080.0 * (thread + i) ? 1 : 0;
      return count;
    });
  }
  for (std::future<int>& count : right) EXPECT_EQ(count.get(), 40);
}

/// How far a builder gets while every task waits behind a gate. It must get to the end once the gate opens.
int submitted_behind_gate(int items, int tasks_in_each, int expected) {
  Engine& engine = fresh_engine({.cpus = 1, .gpus = 0});
  std::atomic<bool> open = false;
  std::atomic<int> submitted = 0;
  std::thread builder([&] {
    for (int i = 0; i < items; ++i) {
      Item item(engine);
      for (int task = 0; task < tasks_in_each; ++task, ++submitted) {
        item.submit<Invoke>([&] { open.wait(false); }, Buffer<double>{});
      }
      (void)item.finish();
    }
  });
  while (submitted < expected) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const int reached = submitted;
  open = true;
  open.notify_all();
  builder.join();
  engine.wait_for_all();
  EXPECT_EQ(engine.take_statistics().codelets.at("probe.invoke").cpu, items * tasks_in_each);
  return reached;
}

TEST(Throttle, BoundsItemsInFlight) { EXPECT_EQ(submitted_behind_gate(50, 1, 2), 2); }
TEST(Throttle, BoundsQueuedTasks) { EXPECT_EQ(submitted_behind_gate(1, 5000, 4096), 4096); }

TEST(Grain, RangesCoverEveryLeafOnceAndAreBalanced) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    std::vector<double> weights(random() % 100);
    for (double& weight : weights) weight = trial % 7 == 0 ? 0 : static_cast<double>(random() % 10);
    const std::size_t tasks = 1 + random() % 20;
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const auto& ranges : {split_evenly(weights.size(), tasks), detail::weighted_ranges(weights, tasks)}) {
      std::size_t next = 0;
      for (const Range range : ranges) {
        ASSERT_EQ(range.first, next);
        ASSERT_GT(range.count, 0);
        next = range.end();
      }
      ASSERT_EQ(next, weights.size());
      ASSERT_LE(ranges.size(), tasks);
    }
    for (const Range range : detail::weighted_ranges(weights, tasks)) {
      const auto first = weights.begin() + range.first;
      ASSERT_LE(std::accumulate(first, first + range.count, 0.0), total / tasks + 2 * 9);
    }
  }
}

TEST(Grain, TaperedRangesCoverEveryLeafOnceAndEndSmall) {
  for (const std::size_t leaves : {1, 7, 100, 3169}) {
    const std::vector<Range> ranges = detail::tapered_ranges(leaves, 16);
    std::size_t next = 0;
    for (const Range range : ranges) {
      ASSERT_EQ(range.first, next);
      ASSERT_GT(range.count, 0);
      next = range.end();
    }
    EXPECT_EQ(next, leaves);
    EXPECT_LE(ranges.back().count, 1 + leaves / 16 / 16);
  }
}

TEST(PerformanceModel, LearnsItsFactorAndShrugsOffAnOutlier) {
  detail::PerformanceModel model;
  EXPECT_NEAR(model.predict(0.01), 0.01, 1e-4);
  for (int i = 0; i < 30; ++i) model.learn(0.01, 0.05);
  EXPECT_NEAR(model.predict(0.1), 0.5, 0.01);
  model.learn(0.01, 100);
  EXPECT_LT(model.predict(0.1), 0.7);
  for (int i = 0; i < 300; ++i) model.forgive();
  EXPECT_EQ(model.factor(), 1);
}

TEST(PerformanceModel, LearnsMostFromTheLargestTasks) {
  detail::PerformanceModel model;
  for (int call = 0; call < 5; ++call) {
    for (int i = 0; i < 15; ++i) model.learn(10e-3, 10e-3);
    for (int i = 0; i < 15; ++i) model.learn(0.2e-3, 0.4e-3);
  }
  EXPECT_NEAR(model.factor(), 1, 0.1);
}

TEST(PerformanceModel, DoesNotJudgeLongWorkByShortTasks) {
  detail::PerformanceModel model;
  for (int i = 0; i < 60; ++i) model.learn(1e-5, 2e-4);
  EXPECT_NEAR(model.factor(), 20, 1);
  EXPECT_EQ(model.sustained_factor(), 1);
  for (int i = 0; i < 60; ++i) model.learn(1e-3, 4e-3);
  EXPECT_NEAR(model.sustained_factor(), 4, 0.1);
}

}  // namespace
}  // namespace ewald::testing
