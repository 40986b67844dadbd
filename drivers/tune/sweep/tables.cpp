#include "drivers/tune/sweep/tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <deque>

#include "drivers/report/charts.hpp"
#include "drivers/report/text.hpp"
#include "drivers/report/timeline.hpp"
#include "runtime/io/runs/trace_file.hpp"

namespace ewald::tune {
namespace {

using report::csv_cell;
using report::duration;
using report::percent;

constexpr std::size_t max_timelines = 12;
constexpr std::size_t max_points = 300;  // Of one codelet on one kind of worker.

std::string count_of(std::optional<int> count) { return count ? std::to_string(*count) : ""; }
std::string grain_of(const Setting& setting) { return setting.grain > 0 ? std::to_string(setting.grain) : "auto"; }

std::string verdict_of(const Outcome& outcome, double tolerance) {
  if (!outcome.succeeded()) return "failed";
  if (!outcome.difference) return "unchecked";
  if (outcome.differs(tolerance)) return "DIFFERS";
  return outcome.difference->same_bytes ? "same bits" : fmt::format("within {:.0e}", outcome.difference->relative);
}

std::string rank_of(const Outcome& outcome) {
  if (!outcome.standing) return "";
  const Standing& standing = *outcome.standing;
  if (standing.best_rank == standing.worst_rank) return std::to_string(standing.best_rank);
  return fmt::format("{}-{}{}", standing.best_rank, standing.worst_rank, standing.is_settled ? "" : "?");
}

/// The columns from `seconds` to `note`.
std::string measured_cells(const Outcome& outcome, double tolerance) {
  if (!outcome.succeeded()) {
    std::string line = outcome.error;
    std::ranges::replace(line, '\n', ' ');
    return ",,,,,,,,,0,false,," + csv_cell(line);
  }
  const std::vector<double> runs = outcome.runs();
  const std::string times =
      fmt::format("{:.6g},{:.4f},{:.6g},{:.6g},{:.6g},{:.6g},{:.6g},{:.4f},{},{},", outcome.seconds(), outcome.spread(),
                  runs.front(), runs.back(), outcome.bounds.larger(), outcome.bounds.critical_path, outcome.bounds.work,
                  outcome.kept.idle, outcome.kept.bytes_moved, runs.size());
  if (!outcome.difference) return times + "unchecked,,the command wrote no output";
  return times + fmt::format("{},{:.3g},{}", !outcome.differs(tolerance), outcome.difference->relative,
                             csv_cell(outcome.difference->where));
}

/// The columns from `rank` to `rounds`.
std::string ranking_cells(const Outcome& outcome) {
  const std::optional<Standing>& standing = outcome.standing;
  const auto interval = outcome.interval();
  return fmt::format(
      "{},{},{}",
      standing ? fmt::format("{},{},{}", standing->best_rank, standing->worst_rank, standing->is_settled) : ",,",
      interval ? fmt::format("{:.6g},{:.6g}", interval->first, interval->second) : ",", outcome.measurements.size());
}

struct TaskTimes {
  std::vector<double> predicted, measured;
};

/// A chart for each kind of worker, so that a codelet has the colour that it has in the timeline.
void add_predictions(report::Page& page, const std::vector<report::Timeline>& timelines) {
  std::map<std::string, std::map<std::string, TaskTimes>> kinds;
  for (const report::Timeline& run : timelines) {
    for (const TraceEvent& task : run.events) {
      if (!io::is_task(task)) continue;
      const bool on_gpu = io::ran_on_gpu(task);
      TaskTimes& times = kinds[on_gpu ? "GPU" : "CPU"][task.name];
      times.predicted.push_back(on_gpu ? task.submission.predicted_cuda : task.submission.predicted_cpu);
      times.measured.push_back(task.seconds);
    }
  }
  const Words codelets = report::codelets_in(timelines);
  report::Table rows{{"codelet", "on", "tasks", "mean predicted", "mean measured", "measured / predicted"}};
  std::vector<report::Chart> charts;
  for (const auto& [kind, by_codelet] : kinds) {
    charts.push_back({"Each task on a " + kind, {"predicted", true, duration}, {"measured", true, duration}, {}, true});
    for (const auto& [codelet, times] : by_codelet) {
      const std::size_t count = times.measured.size();
      report::Curve curve{.name = codelet,
                          .style = report::Curve::Style::points,
                          .colour = std::ranges::lower_bound(codelets, codelet) - codelets.begin()};
      double predicted = 0;
      double measured = 0;
      for (std::size_t i = 0; i < count; ++i) {
        predicted += times.predicted[i] / static_cast<double>(count);
        measured += times.measured[i] / static_cast<double>(count);
        if (i % (1 + count / max_points) != 0) continue;
        curve.x.push_back(times.predicted[i]);
        curve.y.push_back(times.measured[i]);
      }
      charts.back().curves.push_back(std::move(curve));
      rows.push_back({codelet, kind, std::to_string(count), duration(predicted), duration(measured),
                      fmt::format("{:.2f}", measured / predicted)});
    }
  }
  page.heading("Predicted against measured time")
      .paragraph(
          "What the scheduler expected of each task when it was submitted, in the runs of the timeline. A prediction "
          "includes the runtime's cost for a task, so the shortest ones lie below the diagonal.")
      .add(report::table(rows));
  for (const report::Chart& chart : charts) page.add(report::xy_chart(chart));
}

void add_ranking(report::Page& page, const std::vector<Outcome>& ranking, const RankingRule& rule, double tolerance) {
  std::vector<report::Bar> bars;
  report::Table faults{{"setting", "what went wrong"}};
  for (const Outcome& outcome : ranking) {
    const std::string label = outcome.used().label();
    if (!outcome.succeeded()) {
      faults.push_back({label, outcome.error});
      continue;
    }
    if (outcome.difference && outcome.differs(tolerance)) {
      faults.push_back(
          {label, fmt::format("{} differs by {:.2g}", outcome.difference->where, outcome.difference->relative)});
    }
    bars.push_back({label, outcome.seconds(), outcome.bounds.larger(), outcome.interval()});
  }
  const NamedValues& job = ranking[0].asked.job;
  page.heading(job.empty() ? "Ranking" : "Ranking for " + text_of(job))
      .paragraph(conclusion(ranking, rule))
      .add(report::table(ranking_table(ranking, tolerance)))
      .add(report::bar_chart("Time with its interval, and a stroke at the lower bound", {.format = duration}, bars));
  if (faults.size() > 1) page.add(report::table(faults));
}

/// The jobs share the timelines equally.
std::vector<const Outcome*> shown_in_timeline(const std::vector<std::vector<Outcome>>& rankings) {
  const std::size_t of_each = std::max<std::size_t>(1, max_timelines / rankings.size());
  std::vector<const Outcome*> shown;
  for (const std::vector<Outcome>& ranking : rankings) {
    for (std::size_t i = 0; i < std::min(of_each, ranking.size()); ++i) {
      if (ranking[i].succeeded() && shown.size() < max_timelines) shown.push_back(&ranking[i]);
    }
  }
  return shown;
}

}  // namespace

void write_csv(std::ostream& out, const std::vector<Outcome>& outcomes, double tolerance) {
  out << "policy,cpus,gpus,grain,seconds,spread,seconds_min,seconds_max,lower_bound_seconds,critical_path_seconds,"
         "work_bound_seconds,idle_share,bytes_moved,repeats,matched,difference,note,version,"
         "rank,rank_worst,settled,seconds_low,seconds_high,rounds,library,ranks,variables,arguments,job\n";
  for (const Outcome& outcome : outcomes) {
    if (!outcome.succeeded() && outcome.error.empty()) continue;
    const Setting used = outcome.used();
    out << fmt::format("{},{},{},{},{},1,{},", csv_cell(outcome.succeeded() ? outcome.kept.policy : used.sched),
                       count_of(used.cpus), count_of(used.gpus), grain_of(used), measured_cells(outcome, tolerance),
                       ranking_cells(outcome))
        << fmt::format("{},{},{},{},{}\n", csv_cell(names_library(used.sched) ? used.sched : ""),
                       used.ranks.value_or(1), csv_cell(text_of(used.variables)), csv_cell(text_of(used.arguments)),
                       csv_cell(text_of(used.job)));
  }
}

report::Table ranking_table(const std::vector<Outcome>& ranking, double tolerance) {
  const bool has_ranks = ranking[0].asked.ranks.has_value();
  const bool has_extras = !ranking[0].asked.extras().empty();
  report::Cells header{"rank", "policy", "CPUs", "GPUs", "grain"};
  if (has_ranks) header.emplace_back("MPI ranks");
  if (has_extras) header.emplace_back("with");
  report::Table rows{
      header + Words{"time", percent(confidence) + " interval", "rounds", "lower bound", "idle", "moved", "result"}};
  for (const Outcome& outcome : ranking) {
    const Setting used = outcome.used();
    report::Cells row{rank_of(outcome), used.sched, count_of(used.cpus), count_of(used.gpus), grain_of(used)};
    if (has_ranks) row.push_back(count_of(used.ranks));
    if (has_extras) row.push_back(used.extras());
    if (outcome.succeeded()) {
      const auto interval = outcome.interval();
      row = row + Words{duration(outcome.seconds()),
                        interval ? duration(interval->first) + " to " + duration(interval->second) : "",
                        std::to_string(outcome.measurements.size()),
                        duration(outcome.bounds.larger()),
                        percent(outcome.kept.idle),
                        report::size(static_cast<double>(outcome.kept.bytes_moved))};
    }
    row.resize(rows[0].size() - 1);
    row.push_back(verdict_of(outcome, tolerance));
    rows.push_back(std::move(row));
  }
  return rows;
}

std::string conclusion(const std::vector<Outcome>& ranking, const RankingRule& rule) {
  std::vector<Standing> standings;
  for (const Outcome& outcome : ranking) {
    if (outcome.standing) standings.push_back(*outcome.standing);
  }
  if (standings.size() < 2) return standings.empty() ? "No setting could be ranked." : "There is nothing to compare.";
  const auto leaders = std::ranges::count(standings, 1, &Standing::best_rank);
  const std::string first = leaders == 1 ? fmt::format("The fastest is {}.", ranking[0].used().label())
                                         : fmt::format("{} settings are tied for first.", leaders);
  if (std::ranges::all_of(standings, &Standing::is_settled)) {
    const bool has_ties = std::ranges::any_of(standings, [](const Standing& s) { return s.best_rank != s.worst_rank; });
    return first + " The ranking is settled" +
           (has_ties ? fmt::format(": tied settings differ by less than {:g} %.", 100 * rule.margin) : ".");
  }
  return fmt::format("{} Ties with a ? are undecided; the same command with a larger {} goes on.", first,
                     std::ranges::any_of(standings, &Standing::needs_round) ? "--budget" : "--rounds");
}

void write_html(std::ostream& out, const std::vector<std::vector<Outcome>>& rankings, const RankingRule& rule,
                const Options& options) {
  report::Page page("Ewald: a sweep of settings");
  page.code(command_line(options.command))
      .paragraph(
          "The time is the median of all timed runs. A rank such as 1-3 is a tie: the setting may hold any of those "
          "places. The lower bound is the larger of the critical path and the work shared evenly.");
  for (const std::vector<Outcome>& ranking : rankings) add_ranking(page, ranking, rule, options.tolerance);

  std::deque<cli::TimedRun> runs;
  std::vector<report::Timeline> timelines;
  for (const Outcome* outcome : shown_in_timeline(rankings)) {
    cli::Report report = io::read_trace(outcome->kept.trace);
    const cli::TimedRun& run = runs.emplace_back(std::move(report.runs[io::typical_run(report, 0)]));
    const std::string rank = outcome->standing ? rank_of(*outcome) : "Unranked";
    timelines.push_back({rank + ": " + outcome->used().label(), run.statistics.trace, run.start, run.seconds,
                         worker_lanes(report.workers), run.statistics.items});
  }
  page.heading("Timeline by worker").add(report::timeline(timelines));
  add_predictions(page, timelines);
  page.write(out);
}

void write_settings(std::ostream& out, const Outcome& best) {
  const Setting used = best.used();
  out << fmt::format(R"({{"version": 1, "sched": {}, "cpus": {}, "gpus": {}{}}})",
                     report::json_string(best.asked.sched.empty() ? used.sched : best.asked.sched), count_of(used.cpus),
                     count_of(used.gpus), used.grain > 0 ? fmt::format(", \"grain\": {}", used.grain) : "")
      << '\n';
}

}  // namespace ewald::tune
