// The minimum effective task granularity, as Task Bench defines it: the same work is cut ever finer until the
// throughput halves.
#include "drivers/tune/overhead.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <iostream>

#include "codelets/core/error.hpp"
#include "drivers/report/page.hpp"
#include "drivers/report/text.hpp"
#include "drivers/tune/commands.hpp"
#include "drivers/tune/setting.hpp"
#include "drivers/tune/spin.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/engine/machine.hpp"

namespace ewald::tune {
namespace {

constexpr int chains_for_each_worker = 8;
constexpr std::int64_t max_steps = 1 << 19;  // A millisecond or two.
constexpr std::int64_t min_steps = 1 << 6;
constexpr int attempts = 3;
constexpr double min_share = 0.15;  // Of the best throughput. Shorter tasks are not tried.

/// Chains of tasks, each of which updates its chain's buffer.
double seconds_for(Engine& engine, std::int64_t steps, int chains, int rounds) {
  const Array<double> values = engine.array<double>(8 * static_cast<std::size_t>(chains));  // A cache line each.
  std::ranges::fill(values, 0.5);
  const double start = engine.now();
  Item item(engine);
  std::vector<Buffer<double>> buffers(chains);
  for (int chain = 0; chain < chains; ++chain) buffers[chain] = item.output(values.slice(8 * chain, 1), "value");
  for (int task = 0; task < chains * rounds; ++task) item.submit<Spin>({steps}, buffers[task % chains]);
  item.finish().get();
  return engine.now() - start;
}

std::vector<ThroughputPoint> measure(Engine& engine) {
  const int workers = engine.workers().cpu + engine.workers().cuda;
  std::vector<std::pair<double, double>> rates;  // Steps in a task, and steps a second on each worker.
  double peak = 0;
  for (std::int64_t steps = max_steps; steps >= min_steps; steps /= 2) {
    const int rounds = static_cast<int>(std::min<std::int64_t>(4 * max_steps / steps, 100));
    double seconds = HUGE_VAL;
    for (int attempt = 0; attempt < attempts; ++attempt) {
      seconds = std::min(seconds, seconds_for(engine, steps, chains_for_each_worker * workers, rounds));
    }
    const double rate = static_cast<double>(steps) * chains_for_each_worker * rounds / seconds;
    rates.emplace_back(steps, rate);
    peak = std::max(peak, rate);
    if (rate < min_share * peak) break;
  }
  std::vector<ThroughputPoint> points;
  points.reserve(rates.size());
  for (const auto& [steps, rate] : rates) points.push_back({steps / peak, rate / peak});
  return points;
}

/// Cores and GPUs have no throughput in common, so each kind is measured alone.
std::vector<Setting> settings_of(const Options& options) {
  std::vector<Setting> settings;
  const bool all = options.cpus.empty() && options.gpus.empty();
  const bool only_zeros = std::ranges::count(options.gpus, 0) == std::ssize(options.gpus) && options.cpus.empty();
  for (const std::string& policy : options.sched.empty() ? Words{""} : options.sched) {
    if (only_zeros) settings.push_back({policy, {}, 0});
    for (const int cpus : options.cpus) {
      if (cpus > 0) settings.push_back({policy, cpus, 0});
    }
    for (const int gpus : options.gpus) {
      if (gpus > 0) settings.push_back({policy, 0, gpus});
    }
    const bool wants_gpus = all || (options.gpus.empty() && std::ranges::count(options.cpus, 0) > 0);
    if (wants_gpus && available_gpus() > 0) settings.push_back({policy, 0, {}});
  }
  if (settings.empty()) throw InputError("there is no worker to measure");
  return settings;
}

}  // namespace

std::optional<double> half_throughput_length(std::span<const ThroughputPoint> points) {
  // From the short end, since a disturbance can only lower a point.
  for (std::size_t i = points.size(); i-- > 1;) {
    const ThroughputPoint &longer = points[i - 1], &shorter = points[i];
    if (shorter.share >= 0.5) break;
    if (longer.share < 0.5) continue;
    const double way = (0.5 - shorter.share) / (longer.share - shorter.share);
    return shorter.task_seconds * std::pow(longer.task_seconds / shorter.task_seconds, way);
  }
  return {};
}

int overhead(const Options& options) {
  check_outputs(options, {{options.csv, FileKind::timings_csv}});
  std::string csv = "policy,cpus,gpus,task_seconds,throughput_share,version\n";
  for (const Setting& setting : settings_of(options)) {
    Engine engine({.cpus = setting.cpus, .gpus = setting.gpus, .sched = setting.sched});
    const Workers workers = engine.workers();
    const std::vector<ThroughputPoint> points = measure(engine);
    report::Table rows{{"task", "throughput"}};
    for (const ThroughputPoint& point : points) {
      rows.push_back({report::duration(point.task_seconds), report::percent(point.share)});
      csv += fmt::format("{},{},{},{:.4g},{:.4f},1\n", report::csv_cell(engine.policy()), workers.cpu, workers.cuda,
                         point.task_seconds, point.share);
    }
    const std::optional<double> length = half_throughput_length(points);
    if (!options.quiet) std::cout << report::plain_table(rows);
    std::cout << fmt::format("{}: the shortest task that keeps half of the throughput takes {}{:.1f} µs\n",
                             Setting{engine.policy(), workers.cpu, workers.cuda}.label(), length ? "" : "under ",
                             1e6 * length.value_or(points.back().task_seconds));
  }
  write_file(options.csv, [&](std::ostream& out) { out << csv; });
  return 0;
}

}  // namespace ewald::tune
