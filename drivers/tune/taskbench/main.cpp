#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "codelets/core/error.hpp"
#include "drivers/cli/driver.hpp"
#include "drivers/tune/taskbench/point.hpp"
#include "drivers/tune/taskbench/task_graph.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::taskbench {
namespace {

constexpr double max_tasks = 1e8;
constexpr double max_bytes_of_a_step = 64.0 * (1 << 30);

Pattern pattern_named(const std::string& name) {
  const std::vector<std::string> names{"stencil", "tree", "fft", "random"};
  const auto found = std::ranges::find(names, folded(name));
  if (found != names.end()) return static_cast<Pattern>(found - names.begin());
  throw InputError(
      fmt::format("--pattern is '{}', but must be one of {}{}", name, fmt::join(names, ", "), suggestion(name, names)));
}

int run_graphs(cli::Run& run, const TaskGraph& first, int count) {
  if (!run.arguments().empty()) throw InputError(fmt::format("'{}' is not expected; see --help", run.arguments()[0]));
  if (1.0 * count * first.width * first.steps > max_tasks)
    throw InputError(fmt::format("--graphs times --width times --steps must be at most {:.0f}", max_tasks));
  if (1.0 * count * first.width * static_cast<double>(first.bytes) > max_bytes_of_a_step)
    throw InputError("--graphs times --width times --bytes must be at most 64 GiB");

  std::vector<TaskGraph> graphs(count, first);
  std::vector<std::uint64_t> expected;
  for (TaskGraph& graph : graphs) {
    graph.seed += expected.size();
    expected.push_back(expected_result(graph));
  }
  run.measure([&] {
    std::vector<Future<std::uint64_t>> results;
    results.reserve(graphs.size());
    for (const TaskGraph& graph : graphs) results.push_back(submit(run.engine(), graph));
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].get() != expected[i])
        throw std::runtime_error(fmt::format("graph {} has not the result of running its tasks in order", i + 1));
    }
  });
  return 0;
}

}  // namespace
}  // namespace ewald::taskbench

int main(int argc, char** argv) {
  using namespace ewald;
  taskbench::TaskGraph graph;
  int graphs = 1;
  cli::Program program{
      "ewald-taskbench",
      "Usage: ewald-taskbench --pattern NAME [options]\n\n"
      "Runs a task graph of a given shape and grain, for comparing schedulers, and checks its result.\n"
      "docs/taskbench.md describes the patterns."};
  auto add = program.options.add_options();
  const auto add_number = [&]<class T>(const char* name, T& target, double min, double max, const char* text,
                                       double unit = 1) {
    const auto store = [=, &target](const std::string& typed) {
      const double value = parse_real(trimmed(typed)).value_or(-1);
      if (!(value >= min && value <= max) || (std::is_integral_v<T> && value != std::floor(value))) {
        throw InputError(fmt::format("--{} is '{}', but must be a {}number from {} to {}", name, typed,
                                     std::is_integral_v<T> ? "whole " : "", min, max));
      }
      target = static_cast<T>(value * unit);
    };
    const std::string help = fmt::format("{} (default {:g})", text, static_cast<double>(target) / unit);
    add(name, cli::po::value<std::string>()->value_name(std::is_integral_v<T> ? "N" : "X")->notifier(store),
        help.c_str());
  };
  add("pattern", cli::po::value<std::string>()->value_name("NAME")->notifier([&](const std::string& name) {
    graph.pattern = taskbench::pattern_named(name);
  }),
      "stencil (the default), tree, fft or random");
  add_number("width", graph.width, 1, 1 << 20, "tasks in a step");
  add_number("steps", graph.steps, 1, 1e6, "steps");
  add_number("graphs", graphs, 1, 1e4, "independent graphs, each an item");
  add_number("task-us", graph.task_seconds, 0, 1e7, "microseconds of a task on a core", 1e-6);
  add_number("imbalance", graph.imbalance, 0, 1, "lengths are uniform within 1 +- this");
  add_number("gpu-speedup", graph.gpu_speedup, 0.01, 1e6, "a core's time for a task over a GPU's");
  add_number("bytes", graph.bytes, 1, 1 << 30, "of each task's output");
  add_number("fan-in", graph.fan_in, 1, taskbench::Point::max_inputs, "inputs of a task of the random pattern");
  add_number("seed", graph.seed, 0, 1e15, "for the random pattern and the imbalance");
  return cli::run_program(program, argc, argv,
                          [&](cli::Run& run) { return taskbench::run_graphs(run, graph, graphs); });
}
