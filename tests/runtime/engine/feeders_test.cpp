#include "runtime/engine/feeders.hpp"

#include <gmock/gmock.h>
#include <sched.h>

#include <atomic>
#include <deque>
#include <numeric>
#include <thread>

#include "runtime/engine/series.hpp"
#include "runtime/engine/session/topology.hpp"
#include "tests/runtime/engine/probes.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

void deliver_each(const Feeder& feeder, const std::function<bool(std::size_t)>& receive) {
  for (std::size_t place = 0; place < feeder.units(); ++place) {
    if (!feeder.deliver([&receive, unit = feeder.unit_at(place)] { return receive(unit); })) return;
  }
}

TEST(Feeders, DeliverEveryUnitOnceInOrderOnTheCallingThread) {
  for (const StreamShape shape :
       {StreamShape{0, 1, 3}, {1, 4, 3}, {13, 4, 1}, {13, 4, 3}, {24, 4, 3}, {301, 16, 2}, {301, 1, 8}}) {
    std::vector<std::size_t> received, expected(shape.units);
    std::iota(expected.begin(), expected.end(), 0);
    const std::function receive = [&, caller = std::this_thread::get_id()](std::size_t unit) {
      EXPECT_EQ(std::this_thread::get_id(), caller);
      received.push_back(unit);
      return true;
    };
    std::atomic<std::size_t> units = 0;
    feed_stream(shared_engine(), shape, [&](const Feeder& feeder) {
      units += feeder.units();
      deliver_each(feeder, receive);
    });
    EXPECT_EQ(received, expected);
    EXPECT_EQ(units, shape.units);
  }
}

TEST(Feeders, StopSoonAfterADeliveryDeclinesOrEitherSideThrows) {
  const StreamShape endless{SIZE_MAX / 2, 4, 3};
  std::size_t last = 0;
  const std::function until_100 = [&](std::size_t unit) { return (last = unit) < 100; };
  feed_stream(shared_engine(), endless, [&](const Feeder& feeder) { deliver_each(feeder, until_100); });
  EXPECT_EQ(last, 100U);

  const std::function failing = [](std::size_t unit) { return unit < 100 ? true : throw std::range_error("full"); };
  const auto feed = [&](const Feeder& feeder) { deliver_each(feeder, failing); };
  EXPECT_THROW(feed_stream(shared_engine(), endless, feed), std::range_error);
  const auto second_fails = [&](const Feeder& feeder) {
    if (feeder.unit_at(0) == 4) throw std::domain_error("unreadable");
    deliver_each(feeder, until_100);
  };
  EXPECT_THROW(feed_stream(shared_engine(), endless, second_fails), std::domain_error);
}

TEST(Feeders, EachRunASeriesOnSharedTables) {
  Engine& engine = shared_engine();
  const Buffer<const double> values = constant_of(engine, ramp(1000));
  std::vector<double> sums;
  feed_stream(engine, {300, 1, 4}, [&](const Feeder& feeder) {
    Series series(feeder);
    std::deque<Future<double>> running;
    for (std::size_t started = 0; started < feeder.units() || !running.empty();) {
      const auto has_ended = [&] { return !running.empty() && running.front().ready(); };
      series.wait_until([&] { return has_ended() || series.room() > 0; });
      if (has_ended()) {
        ASSERT_TRUE(feeder.deliver([&, sum = running.front().get()] { return sums.emplace_back(sum) >= 0; }));
        running.pop_front();
        continue;
      }
      const Series::Turn turn = series.take();
      const auto factor = static_cast<double>(feeder.unit_at(started++));
      running.push_back(scaled_sum(engine, values, constant_of(engine, {factor}), false, {1e-4, 1e-5}));
    }
  });
  ASSERT_EQ(sums.size(), 300U);
  for (std::size_t unit = 0; unit < sums.size(); ++unit) EXPECT_EQ(sums[unit], 500500.0 * static_cast<double>(unit));
}

TEST(Feeders, KeepOffAHardwareThreadOnlyForAWhileAndOnlyIfThereIsAnother) {
  const auto allowed = [] {
    cpu_set_t set{};
    sched_getaffinity(0, sizeof set, &set);
    return CPU_COUNT(&set);
  };
  const int before = allowed();
  {
    const detail::NarrowedAffinity narrowed({sched_getcpu()});
    EXPECT_EQ(allowed(), std::max(1, before - 1));
  }
  EXPECT_EQ(allowed(), before);
}

}  // namespace
}  // namespace ewald::testing
