// Continuations, timed waits and cancellation.
#include <gmock/gmock.h>

#include <future>
#include <string>

#include "runtime/engine/series.hpp"
#include "tests/runtime/engine/probes.hpp"
#include "tests/support/engines.hpp"

namespace ewald::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ThrowsMessage;

/// An item of two tasks in a row. The first runs until the gate is opened.
struct Gate {
  Future<int> submit(Engine& engine) {
    Item item(engine);
    const Array<double> order = engine.array<double>(1);
    const Buffer<double> buffer = item.output(order, "order");
    item.submit<Invoke>([opened = opened] { opened.wait(); }, buffer);
    item.submit<Invoke>([this] { has_passed = true; }, buffer);
    return item.finish([] { return 7; });
  }

  std::promise<void> open;
  std::shared_future<void> opened = open.get_future().share();
  bool has_passed = false;
};

Future<double> sum_to(Engine& engine, std::size_t count, bool fails = false) {
  return scaled_sum(engine, constant_of(engine, ramp(count)), constant_of(engine, {1}), fails);
}

TEST(Futures, ContinueWithValuesAndWithFurtherWork) {
  Engine& engine = shared_engine();
  Future<std::string> text = sum_to(engine, 4)
                                 .then([&](double ten) { return sum_to(engine, static_cast<std::size_t>(ten)); })
                                 .then([](double fifty_five) { return static_cast<int>(fifty_five); })
                                 .then([](int number) { return ready_future(std::to_string(number)); });
  EXPECT_EQ(text.get(), "55");
  EXPECT_FALSE(text.valid());

  int seen = 0;
  EXPECT_EQ(ready_future(3).then([&](int three) { seen = three; }).then([&] { return 2 * seen; }).get(), 6);
}

TEST(Futures, PassAnErrorOnAndSkipLaterContinuations) {
  Engine& engine = shared_engine();
  int calls = 0;
  const auto count = [&](double value) {
    ++calls;
    return ready_future(value);
  };
  Future<double> in_task = sum_to(engine, 4, true).then(count);
  EXPECT_THAT([&] { in_task.get(); }, ThrowsMessage<std::domain_error>("the probe failed"));
  Future<double> in_continuation =
      ready_future(1.0).then([](double) -> Future<double> { throw std::range_error("too far"); }).then(count);
  EXPECT_TRUE(in_continuation.ready());
  EXPECT_THAT([&] { in_continuation.get(); }, ThrowsMessage<std::range_error>("too far"));
  EXPECT_EQ(calls, 0);
}

TEST(Futures, AreNotReadyWhileTheWorkOfAContinuationRuns) {
  Engine& engine = shared_engine();
  Gate gate;
  Future<int> future = ready_future(0).then([&](int /*unused*/) { return gate.submit(engine); });
  EXPECT_FALSE(future.ready());
  EXPECT_FALSE(future.wait_for(5ms));
  gate.open.set_value();
  EXPECT_TRUE(future.wait_for(std::chrono::duration<double>::max()));
  EXPECT_TRUE(gate.has_passed);
  EXPECT_EQ(future.get(), 7);
}

TEST(Futures, MaySubmitWorkFromTheConditionOfASeries) {
  Engine& engine = shared_engine();
  const Series series(engine, 1);
  Future<double> future = sum_to(engine, 100).then([&](double /*unused*/) { return sum_to(engine, 3); });
  series.wait_until([&] { return future.ready(); });
  EXPECT_EQ(future.get(), 6);
}

TEST(Futures, CancelTheirOwnTasksAndNoOthers) {
  Engine& engine = shared_engine();
  Gate gate;
  Future<int> cancelled = gate.submit(engine);
  Future<double> other = sum_to(engine, 4);
  cancelled.cancel();
  gate.open.set_value();
  EXPECT_THROW(cancelled.get(), Cancelled);
  EXPECT_FALSE(gate.has_passed);
  EXPECT_EQ(other.get(), 10);
}

}  // namespace
}  // namespace ewald::testing
