#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <iostream>

#include "codelets/core/error.hpp"
#include "drivers/report/charts.hpp"
#include "drivers/report/text.hpp"
#include "drivers/report/timeline.hpp"
#include "drivers/tune/analysis.hpp"
#include "drivers/tune/commands.hpp"
#include "drivers/tune/setting.hpp"
#include "runtime/io/runs/node_file.hpp"
#include "runtime/io/runs/trace_file.hpp"

namespace ewald::tune {
namespace {

using report::duration;
using report::percent;

constexpr std::size_t max_predictions = 200;

struct Prediction {
  Setting setting;
  cli::Report report{};  // Of the slowest rank.
  std::uint64_t bytes_moved = 0;
  /// Against the first prediction with GPUs and the same policy and cores: its GPU seconds over this one's.
  std::optional<double> efficiency{};

  const cli::TimedRun& run() const { return report.runs[0]; }
  int cpus() const { return setting.cpus.value_or(0); }
  int gpus() const { return setting.gpus.value_or(0); }
};

replay::Node node_of(const Options& options, const Workers& recorded) {
  const int gpus = options.gpus.empty() ? recorded.cuda : std::ranges::max(options.gpus);
  const int cpus = options.cpus.empty() ? 0 : std::ranges::max(options.cpus);
  replay::Node node{.cores = std::min(std::max(cpus, recorded.cpu + recorded.host_only) + gpus, replay::max_cores),
                    .gpus = std::min(gpus, replay::max_gpus)};
  if (!options.node.empty()) io::read_node(options.node, node);
  return node;
}

std::vector<Setting> settings_of(const Options& options, const cli::Report& recorded, const replay::Node& node) {
  const bool was_mixed = recorded.workers.cpu > 0 && recorded.workers.cuda > 0;
  const int had = recorded.workers.cpu + recorded.workers.host_only;
  std::vector<Setting> settings;
  for (const std::string& policy : options.sched.empty() ? Words{""} : options.sched) {
    for (const int asked : options.cpus.empty() ? std::vector{-1} : options.cpus) {
      for (const int gpus : options.gpus.empty() ? std::vector{node.gpus} : options.gpus) {
        const int free_cores = std::max(1, std::min(node.cores - gpus, options.node.empty() ? had : node.cores));
        const int cpus = asked >= 0 ? asked : gpus == 0 || was_mixed ? free_cores : 0;
        if (gpus > node.gpus || (asked > 0 && cpus + gpus > node.cores)) {
          throw InputError(fmt::format("{} CPU and {} GPU workers do not fit a node of {} cores and {} GPUs", cpus,
                                       gpus, node.cores, node.gpus));
        }
        // A policy for cores alone would say little of GPUs.
        const std::string usual = gpus > 0 && recorded.workers.cuda == 0 ? "ewald" : recorded.policy;
        if (cpus + gpus > 0) settings.push_back({policy.empty() ? usual : policy, cpus, gpus});
      }
    }
  }
  if (settings.empty()) throw InputError("a simulation needs at least one worker");
  if (settings.size() > max_predictions) throw InputError(fmt::format("give at most {} settings", max_predictions));
  return settings;
}

/// Ranks share nothing but main memory, so each is a simulation of its own on its part of the node.
Prediction predict(const Words& replay, replay::Node node, const Setting& setting, bool rank_per_gpu) {
  Prediction prediction{setting};
  const int ranks = rank_per_gpu ? std::max(1, prediction.gpus()) : 1;
  node.cores = std::max(1, node.cores / ranks);
  node.all_links /= ranks;
  const Scratch scratch;
  write_file(scratch / "node.json", [&](std::ostream& out) { io::write_node(out, node); });
  for (int rank = 0; rank < ranks; ++rank) {
    execute({replay + Words{scratch / "node.json", setting.sched, std::to_string(prediction.cpus() / ranks),
                            std::to_string(prediction.gpus() / ranks), scratch / "simulated.json", scratch.path(),
                            std::to_string(rank), std::to_string(ranks)}});
    cli::Report report = io::read_trace(scratch / "simulated.json");
    prediction.bytes_moved += report.runs[0].statistics.bytes_moved;
    if (rank == 0 || report.runs[0].seconds > prediction.run().seconds) prediction.report = std::move(report);
  }
  return prediction;
}

void add_efficiency(std::deque<Prediction>& predictions, const Options& options) {
  Prediction& last = predictions.back();
  if (last.gpus() == 0) return;
  const Prediction& base = *std::ranges::find_if(predictions, [&](const Prediction& other) {
    return other.gpus() > 0 && other.setting.sched == last.setting.sched &&
           (options.cpus.empty() || other.setting.cpus == last.setting.cpus);
  });
  last.efficiency = base.run().seconds * base.gpus() / (last.run().seconds * last.gpus());
}

report::Table table_of(const std::deque<Prediction>& predictions) {
  report::Table rows{{"policy", "CPUs", "GPUs", "simulated time", "efficiency", "GPUs busy", "cores busy",
                      "busiest link", "submission", "critical path", "moved", "most loaded"}};
  for (const Prediction& each : predictions) {
    const Workers& workers = each.report.workers;
    const Load load = load_of(each.run(), workers);
    rows.push_back({each.setting.sched, std::to_string(each.cpus()), std::to_string(each.gpus()),
                    duration(each.run().seconds), each.efficiency ? percent(*each.efficiency) : "", percent(load.gpus),
                    percent(load.cores), percent(load.busiest_link), percent(load.submission),
                    percent(bounds_of(each.run(), workers).critical_path / each.run().seconds),
                    report::size(static_cast<double>(each.bytes_moved)), limit_of(each.run(), workers)});
  }
  return rows;
}

void write_csv(std::ostream& out, const std::deque<Prediction>& predictions) {
  out << "policy,cpus,gpus,simulated_seconds,efficiency,gpu_share,core_share,link_share,submission_share,"
         "critical_path_seconds,bytes_moved,most_loaded,version\n";
  for (const Prediction& each : predictions) {
    const Workers& workers = each.report.workers;
    const Load load = load_of(each.run(), workers);
    out << fmt::format("{},{},{},{:.6g},{},{:.4f},{:.4f},{:.4f},{:.4f},{:.6g},{},{},1\n",
                       report::csv_cell(each.setting.sched), each.cpus(), each.gpus(), each.run().seconds,
                       each.efficiency ? fmt::format("{:.4f}", *each.efficiency) : "", load.gpus, load.cores,
                       load.busiest_link, load.submission, bounds_of(each.run(), workers).critical_path,
                       each.bytes_moved, limit_of(each.run(), workers));
  }
}

void write_html(std::ostream& out, const std::deque<Prediction>& predictions, const Words& notes) {
  report::Page page("Ewald: a simulated node");
  for (const std::string& note : notes) page.paragraph(note);
  std::vector<report::Bar> bars;
  std::vector<report::Timeline> timelines;
  for (const Prediction& each : predictions) {
    bars.push_back({each.setting.label(), each.run().seconds});
    const Statistics& events = each.run().statistics;
    timelines.push_back(
        {each.setting.label(), events.trace, 0, each.run().seconds, worker_lanes(each.report.workers), events.items});
  }
  page.add(report::table(table_of(predictions)))
      .add(report::bar_chart("Simulated time", {.format = duration}, bars))
      .heading("Simulated timeline by worker")
      .add(report::timeline(timelines))
      .write(out);
}

Words notes_on(const cli::Report& recorded, const std::vector<Setting>& settings, const replay::Node& node) {
  const Workers& workers = recorded.workers;
  Words notes{fmt::format("Measured: {} took {} with {}.", recorded.program,
                          duration(recorded.runs[io::typical_run(recorded)].seconds),
                          Setting{recorded.policy, workers.cpu, workers.cuda}.label()),
              fmt::format("Everything below is simulated, on a node of {} cores and {} GPUs.", node.cores, node.gpus)};
  if (workers.cuda == 0 && std::ranges::any_of(settings, [](const Setting& setting) { return setting.gpus > 0; })) {
    notes.emplace_back(
        "The recording had no GPU: its tasks are cut for cores, and their GPU times are rough estimates.");
  }
  if (recorded.runs.size() == 1)
    notes.emplace_back("Its only run includes warming up, which a driver's --repeat 3 leaves out.");
  return notes;
}

}  // namespace

int simulate(const Options& options) {
  check_outputs(
      options,
      {{options.csv, FileKind::timings_csv}, {options.html, FileKind::report}, {options.trace, FileKind::trace}},
      {options.node});
  node_of(options, {.cpu = 1});  // A bad file is refused before a long recording.
  const std::optional<std::string> program = replay_program();
  if (!program) throw std::runtime_error("simulate needs ewald-replay, which scripts/build-replay builds");
  const Scratch scratch;
  const std::string trace = recorded_trace(options, scratch, 3);
  const cli::Report recorded = io::read_trace(trace);
  if (io::tasks_of(recorded.runs[io::typical_run(recorded)]).empty()) throw InputError(trace + ": it holds no task");
  const replay::Node node = node_of(options, recorded.workers);
  const std::vector<Setting> settings = settings_of(options, recorded, node);

  std::deque<Prediction> predictions;
  for (const Setting& setting : settings) {
    predictions.push_back(predict({*program, trace}, node, setting, options.rank_per_gpu));
    add_efficiency(predictions, options);
    if (settings.size() > 1)
      options.say(fmt::format("[{}/{}] {}", predictions.size(), settings.size(), setting.label()));
  }
  Words notes = notes_on(recorded, settings, node);
  if (options.rank_per_gpu) notes.emplace_back("Loads are the slowest rank's. Messages between ranks are left out.");
  write_file(options.csv, [&](std::ostream& out) { write_csv(out, predictions); });
  write_file(options.html, [&](std::ostream& out) { write_html(out, predictions, notes); });
  write_file(options.trace, [&](std::ostream& out) { io::write_trace(out, predictions.back().report); });
  for (const std::string& note : notes) std::cout << note << '\n';
  std::cout << report::plain_table(table_of(predictions));
  return 0;
}

}  // namespace ewald::tune
