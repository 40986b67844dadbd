#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "drivers/report/dependencies.hpp"
#include "drivers/report/text.hpp"
#include "drivers/tune/analysis.hpp"
#include "drivers/tune/commands.hpp"
#include "runtime/io/runs/trace_file.hpp"

namespace ewald::tune {
namespace {

using report::dot_string;

std::vector<TraceEvent> first_items(std::span<const TraceEvent> tasks, std::size_t count) {
  std::set<std::uint64_t> items;
  std::vector<TraceEvent> kept;
  for (const TraceEvent& task : tasks) {
    if (count == 0 || items.size() < count) items.insert(task.item);
    if (items.contains(task.item)) kept.push_back(task);
  }
  return kept;
}

constexpr char critical_style[] = ", color=\"#cf4a4a\", penwidth=2.5";

void write_tasks(std::ostream& out, std::span<const TraceEvent> tasks, const std::set<std::size_t>& critical) {
  std::map<std::uint64_t, std::string> items;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const TraceEvent& task = tasks[i];
    const std::string label = fmt::format("{}\n{} on {}", task.name, report::duration(task.seconds), task.lane);
    items[task.item] +=
        fmt::format("    t{} [label={}, fillcolor=\"{}\"{}];\n", i, dot_string(label),
                    io::ran_on_gpu(task) ? "#cdebd9" : "#d6e5f5", critical.contains(i) ? critical_style : "");
  }
  for (const auto& [item, nodes] : items) {
    out << fmt::format("  subgraph cluster_{0} {{\n    label=\"item {0}\";\n{1}  }}\n", item, nodes);
  }
}

/// One edge for each pair of tasks, with the buffers that pass along it.
void write_edges(std::ostream& out, std::span<const TraceEvent> tasks) {
  std::map<std::pair<std::size_t, std::size_t>, std::map<std::string, double>> edges;
  for (const report::Dependency& dependency : report::dependencies_of(tasks)) {
    auto& buffers = edges[{dependency.from, dependency.to}];
    if (dependency.carries_data) buffers[dependency.buffer->name] += static_cast<double>(dependency.buffer->bytes);
  }
  for (const auto& [ends, buffers] : edges) {
    std::string label;
    for (const auto& [name, bytes] : buffers) label += fmt::format("{}, {}\n", name, report::size(bytes));
    out << fmt::format("  t{} -> t{} [{}];\n", ends.first, ends.second,
                       label.empty() ? "style=dashed" : "label=" + dot_string(label));
  }
}

/// A join follows the last tasks of the items that it awaited, and leads to the first tasks of the next phase.
void write_joins(std::ostream& out, std::span<const TraceEvent> tasks, const Phases& phases,
                 const std::set<std::size_t>& critical) {
  std::vector<bool> is_first(tasks.size(), true);
  std::vector<bool> is_last(tasks.size(), true);
  for (const report::Dependency& dependency : report::dependencies_of(tasks)) {
    if (phases.of(tasks[dependency.from]) == phases.of(tasks[dependency.to])) is_first[dependency.to] = false;
    if (tasks[dependency.from].item == tasks[dependency.to].item) is_last[dependency.from] = false;
  }
  std::size_t shown = 0;  // With --items, no task follows the later joins.
  for (const TraceEvent& task : tasks) shown = std::max(shown, phases.of(task));
  constexpr const char* names[] = {"wait", "join before a stream", "join after a stream"};
  std::map<std::uint64_t, std::size_t> join_of_item;
  for (std::size_t i = 0; i < shown; ++i) {
    const Join& join = phases.joins[i];
    const std::string label =
        fmt::format("{}\n{} on the host", names[static_cast<int>(join.kind)], report::duration(join.host_seconds));
    out << fmt::format("  j{} [label={}, shape=hexagon, style=filled, fillcolor=\"#f5e6c8\"{}];\n", i,
                       dot_string(label), critical.contains(tasks.size() + i) ? critical_style : "");
    if (i > 0) out << fmt::format("  j{} -> j{} [style=dotted];\n", i - 1, i);
    for (const std::uint64_t item : join.awaited) join_of_item[item] = i;
  }
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const std::size_t phase = phases.of(tasks[i]);
    if (is_first[i] && phase > 0) out << fmt::format("  j{} -> t{} [style=dotted];\n", phase - 1, i);
    if (is_last[i] && join_of_item.contains(tasks[i].item))
      out << fmt::format("  t{} -> j{} [style=dotted];\n", i, join_of_item[tasks[i].item]);
  }
}

}  // namespace

int graph(const Options& options) {
  check_outputs(options, {{options.output, FileKind::graph}});
  const Scratch scratch;
  const cli::Report recorded = io::read_trace(recorded_trace(options, scratch, 1));
  const cli::TimedRun& run = recorded.runs[io::typical_run(recorded)];
  const std::vector<TraceEvent> tasks = first_items(io::tasks_of(run), options.items);
  const Phases phases = phases_of(io::tasks_of(run), run.statistics.items);
  const std::vector<std::size_t> path = critical_path_of(tasks, phases).nodes;
  const std::set critical(path.begin(), path.end());
  write_file(options.output.empty() ? "/dev/stdout" : options.output, [&](std::ostream& out) {
    out << "digraph ewald {\n  comment=\"ewald-graph 1\";\n  rankdir=LR;\n  label=" << dot_string(recorded.program)
        << ";\n  node [shape=box, style=\"filled,rounded\"];\n  edge [fontsize=10];\n";
    write_tasks(out, tasks, critical);
    write_edges(out, tasks);
    write_joins(out, tasks, phases, critical);
    out << "}\n";
  });
  return 0;
}

}  // namespace ewald::tune
