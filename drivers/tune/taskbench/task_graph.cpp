#include "drivers/tune/taskbench/task_graph.hpp"

#include <algorithm>
#include <bit>

#include "drivers/tune/taskbench/point.hpp"
#include "runtime/engine/item.hpp"

namespace ewald::taskbench {
namespace {

/// Also the seed of the task's random choices.
std::uint64_t number_of(const TaskGraph& graph, int step, int point) {
  return mixed(mixed(mixed(graph.seed) + step) + point);
}

std::size_t words_of(const TaskGraph& graph) { return (graph.bytes + 7) / sizeof(std::uint64_t); }

/// The levels below the root of a binary tree with this many leaves.
int levels_for(int leaves) { return static_cast<int>(std::bit_width(static_cast<unsigned>(leaves - 1))); }

/// A tree doubles from its root to the full width, halves again to one point, and starts anew.
int levels_above_leaves(int width, int step) {
  const int levels = levels_for(width);
  return levels == 0 ? 0 : std::abs(step % (2 * levels) - levels);
}

}  // namespace

int TaskGraph::points_in(int step) const {
  return pattern == Pattern::tree ? ((width - 1) >> levels_above_leaves(width, step)) + 1 : width;
}

std::vector<int> TaskGraph::predecessors(int step, int point) const {
  if (step == 0) return {};
  std::vector<int> points;
  switch (pattern) {
    case Pattern::stencil: points = {point - 1, point, point + 1}; break;
    case Pattern::tree:
      if (points_in(step) > points_in(step - 1)) return {point / 2};
      points = {2 * point, 2 * point + 1};
      break;
    case Pattern::fft: points = {point, point ^ (1 << (step - 1) % std::max(1, levels_for(width)))}; break;
    case Pattern::random:
      points = {point};  // So that every task leads to the result.
      for (std::uint64_t draw = 1; std::ssize(points) < std::min(fan_in, width); ++draw) {
        const auto other = static_cast<int>(mixed(number_of(*this, step, point) + draw) % width);
        if (std::ranges::count(points, other) == 0) points.push_back(other);
      }
  }
  std::erase_if(points, [&](int other) { return other < 0 || other >= points_in(step - 1); });
  std::ranges::sort(points);
  return points;
}

double TaskGraph::seconds_of(int step, int point) const {
  const double uniform = 0x1p-64 * static_cast<double>(mixed(number_of(*this, step, point)));
  return task_seconds * (1 + imbalance * (2 * uniform - 1));
}

Future<std::uint64_t> submit(Engine& engine, const TaskGraph& graph) {
  const std::size_t words = words_of(graph);
  Item item(engine);
  std::vector<Array<std::uint64_t>> results;
  std::vector<Buffer<std::uint64_t>> before;
  for (int step = 0; step < graph.steps; ++step) {
    std::vector<Buffer<std::uint64_t>> outputs;  // New ones, so that no task waits for readers of an older step.
    for (int point = 0; point < graph.points_in(step); ++point) {
      if (step + 1 < graph.steps) {
        outputs.push_back(engine.temporary<std::uint64_t>(words, "point"));
      } else {
        results.push_back(engine.array<std::uint64_t>(words));
        outputs.push_back(item.output(results.back(), "result"));
      }
      std::vector<Buffer<const std::uint64_t>> inputs;
      for (const int other : graph.predecessors(step, point)) inputs.emplace_back(before[other]);
      const double seconds = graph.seconds_of(step, point);
      item.submit<Point>({number_of(graph, step, point), {seconds, seconds / graph.gpu_speedup}}, inputs,
                         outputs.back());
    }
    before = std::move(outputs);
  }
  return item.finish([results, words] {
    std::uint64_t hash = 0;
    for (const Array<std::uint64_t>& result : results) hash = Point::with_input(hash, result[0], result[words - 1]);
    return hash;
  });
}

std::uint64_t expected_result(const TaskGraph& graph) {
  const auto with_output = [&](std::uint64_t hash, std::uint64_t first) {
    return Point::with_input(hash, first, first + words_of(graph) - 1);
  };
  std::vector<std::uint64_t> before;
  for (int step = 0; step < graph.steps; ++step) {
    std::vector<std::uint64_t> firsts;
    for (int point = 0; point < graph.points_in(step); ++point) {
      std::uint64_t hash = number_of(graph, step, point);
      for (const int other : graph.predecessors(step, point)) hash = with_output(hash, before[other]);
      firsts.push_back(hash);
    }
    before = std::move(firsts);
  }
  std::uint64_t hash = 0;
  for (const std::uint64_t first : before) hash = with_output(hash, first);
  return hash;
}

}  // namespace ewald::taskbench
