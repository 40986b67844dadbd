#include "drivers/tune/sweep/outcome.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ewald::tune {
namespace {

constexpr Bounds unbounded{HUGE_VAL, HUGE_VAL};

Bounds lower_of(const Bounds& a, const Bounds& b) {
  return {std::min(a.critical_path, b.critical_path), std::min(a.work, b.work)};
}

RoundTimes times_of(const Outcome& outcome, int end_round = std::numeric_limits<int>::max()) {
  RoundTimes times;
  for (const Measurement& each : outcome.measurements) {
    if (each.round < end_round) times[each.round] = each.seconds();
  }
  return times;
}

}  // namespace

Measurement measurement_of(const cli::Report& report) {
  Measurement measurement{.bounds = unbounded};
  bool has_tasks = false;
  for (const cli::TimedRun& run : report.runs) {
    measurement.runs.push_back(run.seconds);
    // A run is a schedule too, even if its events were not kept, or were timed by a GPU's clock.
    measurement.bounds = lower_of(measurement.bounds, {run.seconds, run.seconds});
    if (io::tasks_of(run).empty()) continue;
    measurement.bounds = lower_of(measurement.bounds, bounds_of(run, report.workers));
    has_tasks = true;
  }
  if (!has_tasks) measurement.bounds = {};
  std::ranges::sort(measurement.runs);
  return measurement;
}

KeptRun kept_run_of(std::filesystem::path trace, const cli::Report& report) {
  const cli::TimedRun& run = report.runs[io::typical_run(report, 0)];
  return {.trace = std::move(trace),
          .policy = report.policy,
          .workers = report.workers,
          .seconds = run.seconds,
          .idle = load_of(run, report.workers).idle,
          .bytes_moved = run.statistics.bytes_moved};
}

std::vector<double> Outcome::runs() const {
  std::vector<double> all;
  for (const Measurement& each : measurements) all.insert(all.end(), each.runs.begin(), each.runs.end());
  std::ranges::sort(all);
  return all;
}

double Outcome::seconds() const {
  const std::vector<double> all = runs();
  return all[all.size() / 2];
}

double Outcome::spread() const {
  const std::vector<double> all = runs();
  return (all.back() - all.front()) / seconds();
}

std::optional<std::pair<double, double>> Outcome::interval() const {
  const auto of_mean = confidence_interval(times_of(*this));
  if (!of_mean) return {};
  return std::pair(std::min(of_mean->first, seconds()), std::max(of_mean->second, seconds()));
}

Setting Outcome::used() const {
  Setting setting = asked;
  if (!succeeded()) return setting;
  if (!names_library(asked.sched)) setting.sched = kept.policy;
  setting.cpus = kept.workers.cpu;
  setting.gpus = kept.workers.cuda;
  return setting;
}

void share_bounds(std::span<Outcome> outcomes, double tolerance) {
  const auto group_of = [&](const Outcome& outcome) {
    Setting setting = outcome.used();
    if (outcome.differs(tolerance)) return setting.label() + " differs";  // It may have done less work.
    setting.sched.clear();
    setting.variables.clear();
    return setting.label();
  };
  std::map<std::string, Bounds> lowest;
  for (const Outcome& outcome : outcomes) {
    Bounds& bounds = lowest.try_emplace(group_of(outcome), unbounded).first->second;
    for (const Measurement& each : outcome.measurements) bounds = lower_of(bounds, each.bounds);
  }
  for (Outcome& outcome : outcomes) outcome.bounds = lowest[group_of(outcome)];
}

void rank_within_jobs(std::span<Outcome> outcomes, int end_round, const RankingRule& rule, double tolerance) {
  std::map<NamedValues, std::vector<Outcome*>> jobs;
  for (Outcome& outcome : outcomes) {
    outcome.standing.reset();
    if (outcome.succeeded() && !outcome.differs(tolerance)) jobs[outcome.asked.job].push_back(&outcome);
  }
  for (const auto& [job, members] : jobs) {
    std::vector<RoundTimes> times;
    for (const Outcome* member : members) times.push_back(times_of(*member, end_round));
    const std::vector<Standing> standings = standings_of(times, rule);
    for (std::size_t i = 0; i < members.size(); ++i) members[i]->standing = standings[i];
  }
}

std::vector<std::vector<Outcome>> rankings_of(std::span<const Outcome> outcomes) {
  std::vector<std::vector<Outcome>> rankings;
  for (const Outcome& outcome : outcomes) {
    if (rankings.empty() || rankings.back()[0].asked.job != outcome.asked.job) rankings.emplace_back();
    rankings.back().push_back(outcome);
  }
  for (std::vector<Outcome>& ranking : rankings) {
    std::ranges::stable_sort(ranking, {}, [](const Outcome& outcome) {
      const Standing standing = outcome.standing.value_or(Standing{});
      return std::tuple(!outcome.succeeded(), !outcome.standing, standing.best_rank, standing.worst_rank,
                        outcome.succeeded() ? outcome.seconds() : 0);
    });
  }
  return rankings;
}

}  // namespace ewald::tune
