#include <set>

#include "drivers/report/dependencies.hpp"
#include "drivers/tune/taskbench/task_graph.hpp"
#include "tests/drivers/tune/lab.hpp"
#include "tests/support/engines.hpp"

namespace ewald::taskbench {
namespace {

using ::testing::HasSubstr;
using tune::Words;
using enum Pattern;

/// The predecessors of each point.
std::string step_of(const TaskGraph& graph, int step) {
  std::string text;
  for (int point = 0; point < graph.points_in(step); ++point) {
    for (const int other : graph.predecessors(step, point)) text += std::to_string(other);
    text += ' ';
  }
  return text;
}

TEST(TaskBench, PatternsHaveTheirShapes) {
  EXPECT_EQ(step_of({stencil, 4}, 0), "    ");
  EXPECT_EQ(step_of({stencil, 4}, 1), "01 012 123 23 ");
  EXPECT_EQ(step_of({fft, 4}, 1) + step_of({fft, 4}, 2) + step_of({fft, 4}, 3), "01 01 23 23 02 13 02 13 01 01 23 23 ");
  EXPECT_EQ(step_of({fft, 3}, 2), "02 1 02 ");
  Words steps;
  for (int step = 1; step <= 7; ++step) steps.push_back(step_of({tree, 5}, step));
  EXPECT_EQ(steps, (Words{"0 0 ", "0 0 1 ", "0 0 1 1 2 ", "01 23 4 ", "01 2 ", "01 ", "0 0 "}));
  for (const Pattern pattern : {stencil, tree, fft, Pattern::random}) EXPECT_EQ(step_of({pattern, 1}, 2), "0 ");

  const TaskGraph graph{.pattern = Pattern::random, .width = 9, .fan_in = 4};
  for (int point = 0; point < graph.width; ++point) {
    const std::vector<int> others = graph.predecessors(1, point);
    EXPECT_EQ(std::set(others.begin(), others.end()).size(), 4U);
  }
  EXPECT_NE(step_of(graph, 1), step_of(graph, 2));
  EXPECT_NE(step_of(graph, 1), step_of({.pattern = Pattern::random, .width = 9, .fan_in = 4, .seed = 2}, 1));
}

void expect_results_in_order(Engine& engine) {
  std::set<std::uint64_t> results;
  for (const Pattern pattern : {stencil, tree, fft, Pattern::random}) {
    for (const std::size_t bytes : {1, 600000}) {  // The second is more than the kernel has threads for.
      const TaskGraph graph{pattern, 9, 6, 8, bytes, 0};
      EXPECT_EQ(submit(engine, graph).get(), expected_result(graph));
      results.insert(expected_result(graph));
    }
  }
  EXPECT_EQ(results.size(), 8U);
}

TEST(TaskBench, GivesTheResultOfRunningInOrder) {
  expect_results_in_order(testing::shared_engine());
  expect_results_in_order(testing::two_node_engine({.sched = "random"}));
  testing::stop_engine();
}

TEST(TaskBench, TakesItsTimeOverTheSpeedUpOnAGpu) {
  if (testing::gpu_count() == 0) GTEST_SKIP() << "no GPU here";
  Engine& engine = testing::fresh_engine({.cpus = 0, .gpus = 1, .trace = true});
  expect_results_in_order(engine);
  engine.take_statistics();
  submit(engine, {.width = 3, .steps = 3, .task_seconds = 0.04, .gpu_speedup = 8}).get();
  std::vector<double> seconds;
  for (const TraceEvent& event : engine.take_statistics().trace) {
    if (io::is_task(event)) seconds.push_back(event.seconds);
  }
  ASSERT_EQ(seconds.size(), 9U);
  EXPECT_GT(std::ranges::min(seconds), 0.0049);
  EXPECT_LT(std::ranges::min(seconds), 0.02);  // Half of a core's time leaves room for a sanitizer.
  testing::stop_engine();
}

using TaskBenchProgram = tune::Lab;

TEST_F(TaskBenchProgram, SubmitsTheGraphThatItsOptionsDescribe) {
  const testing::Outcome outcome = testing::run_driver({"ewald-taskbench",
                                                        "--pattern",
                                                        "FFT",
                                                        "--width",
                                                        "4",
                                                        "--steps",
                                                        "3",
                                                        "--graphs",
                                                        "2",
                                                        "--task-us",
                                                        "200",
                                                        "--imbalance",
                                                        "0.5",
                                                        "--bytes",
                                                        "100",
                                                        "--cpus",
                                                        "1",
                                                        "--gpus",
                                                        "0",
                                                        "--trace",
                                                        at("trace.json")});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const cli::Report report = io::read_trace(at("trace.json"));
  ASSERT_EQ(io::tasks_of(report.runs[0]).size(), 24U);
  for (const TraceEvent& task : io::tasks_of(report.runs[0])) {
    EXPECT_GE(task.seconds, 99e-6);
    EXPECT_EQ(task.submission.buffers.back().bytes, 104U);
  }
  EXPECT_EQ(report::dependencies_of(io::tasks_of(report.runs[0])).size(), 2 * 2 * 4 * 2U);

  const TaskGraph graph{.task_seconds = 1, .imbalance = 0.5};
  std::vector<double> lengths(1000);
  for (int point = 0; point < 1000; ++point) lengths[point] = graph.seconds_of(0, point);
  EXPECT_NEAR(std::ranges::min(lengths), 0.505, 0.005);
  EXPECT_NEAR(std::ranges::max(lengths), 1.495, 0.005);
}

TEST_F(TaskBenchProgram, RefusesBadOptions) {
  const auto expect_bad = [](Words words, const std::string& mention) {
    words.insert(words.begin(), "ewald-taskbench");
    const testing::Outcome outcome = testing::run_driver(words);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, HasSubstr(mention));
  };
  expect_bad({"--pattern", "stensil"}, "did you mean 'stencil'");
  expect_bad({"--width", "0"}, "--width is '0'");
  expect_bad({"--steps", "2.5"}, "whole number");
  expect_bad({"--task-us", "nan"}, "--task-us");
  expect_bad({"--fan-in", "9"}, "from 1 to 8");
  expect_bad({"--width", "1e6", "--steps", "1e6"}, "at most");
  expect_bad({"--width", "1000", "--bytes", "1e9"}, "64 GiB");
  expect_bad({"tree"}, "not expected");
}

}  // namespace
}  // namespace ewald::taskbench
