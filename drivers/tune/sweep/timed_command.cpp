#include "drivers/tune/sweep/timed_command.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <sstream>

#include "codelets/core/error.hpp"
#include "drivers/tune/sweep/watched_files.hpp"
#include "runtime/engine/machine.hpp"
#include "runtime/io/output_file.hpp"
#include "runtime/io/runs/input_list.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;

constexpr int default_warm_up = 1;
constexpr char default_repeat[] = "5";
constexpr double max_runs = 1e6;

void refuse_swept_options(Words command, const Options& options) {
  const std::pair<const char*, bool> taken[] = {{"--sched", !options.sched.empty()},
                                                {"--cpus", !options.cpus.empty()},
                                                {"--gpus", !options.gpus.empty()},
                                                {"--grain", !options.grain.empty()},
                                                {"--trace", true}};
  for (const auto& [option, is_swept] : taken) {
    if (is_swept && take_option(command, option))
      throw InputError(fmt::format("the sweep sets {} itself; take it out of the command after --", option));
  }
}

/// What a program sets in its EngineOptions beats the variables.
void require_obeyed(const Setting& setting, const cli::Report& report) {
  const bool has_policy = setting.sched.empty() || names_library(setting.sched) || setting.sched == report.policy;
  if (has_policy && setting.cpus.value_or(report.workers.cpu) == report.workers.cpu &&
      setting.gpus.value_or(report.workers.cuda) == report.workers.cuda) {
    return;
  }
  throw InputError(fmt::format("{} ran with {}; leave what is swept unset in its EngineOptions", report.program,
                               Setting{report.policy, report.workers.cpu, report.workers.cuda}.label()));
}

}  // namespace

TimedCommand::TimedCommand(const Options& options) : options_(options), command_(options.command) {
  if (command_.empty() || command_[0].find('{') == std::string::npos) command_ = located(command_);
  if (std::ranges::any_of(options.ranks, [](int ranks) { return ranks > 1; })) {
    std::istringstream words(options.launcher);
    for (std::string word; words >> word;) launcher_.push_back(word);
    if (launcher_.empty()) throw InputError("--launcher is empty");
    launcher_ = located(launcher_);
  }
  if (options.own_program) {
    if (options.repeat || options.warm_up)
      throw InputError("with --own a process is one run, so give --rounds in the place of --repeat and --warmup");
    watched_ = command_;
    return;
  }
  refuse_swept_options(command_, options);
  const std::string own_repeat = take_option(command_, "--repeat").value_or(default_repeat);
  const double repeat = options.repeat.value_or(std::atoi(own_repeat.c_str()));
  warm_up_ = options.warm_up.value_or(default_warm_up);
  if (repeat < 1 || repeat + warm_up_ > max_runs) throw InputError("--repeat must be a number from 1 to 1000000");
  runs_ = static_cast<int>(repeat) + warm_up_;
  watched_ = command_;
  take_option(watched_, "--stats");  // Its times differ from run to run.
}

std::string TimedCommand::identity() const {
  std::set<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    for (const char* const start : {"STARPU_", "CUDA_VISIBLE_DEVICES=", "EWALD_GRAIN="}) {
      if (std::string_view(*entry).starts_with(start)) variables.emplace(*entry);
    }
  }
  return fmt::format("{} {} {} {} {}{}{}", command_line(command_), runs_, warm_up_, available_cores().count,
                     fmt::join(variables, " "), options_.own_program ? " --own" : "",
                     options_.launcher == Options{}.launcher ? "" : ' ' + options_.launcher);
}

std::string TimedCommand::program_of(const Setting& setting) const {
  return located(setting.filled_in({command_[0]}))[0];
}

Launch TimedCommand::launch_of(const Setting& setting, const fs::path& trace) const {
  Launch launch{located(setting.filled_in(command_)), setting.variables, options_.timeout};
  if (options_.own_program) {
    launch.variables.merge(setting.engine_variables());
    launch.variables["EWALD_TRACE"] = trace;
  } else {
    launch.command = launch.command + setting.options() + Words{"--repeat", std::to_string(runs_), "--trace", trace};
  }
  if (setting.ranks > 1) launch.command = launcher_ + Words{std::to_string(*setting.ranks)} + launch.command;
  return launch;
}

cli::Report TimedCommand::read_runs(const Setting& setting, const fs::path& trace) const {
  require_trace(options_, trace);
  cli::Report report = io::read_trace(trace);
  const auto is_timed = [](const cli::TimedRun& run) { return run.seconds > 0; };
  if (std::ssize(report.runs) != runs_ || !std::ranges::all_of(report.runs, is_timed))
    throw InputError("the command runs no graph that could be timed");
  if (options_.own_program) require_obeyed(setting, report);
  for (int rank = 1; rank < setting.ranks.value_or(1); ++rank) {
    const fs::path file = file_of_rank(trace, rank);
    if (!fs::exists(file))
      throw InputError(fmt::format("rank {} wrote no trace; does {} divide its work under MPI?", rank, report.program));
    std::vector<cli::TimedRun> runs = io::read_trace(file).runs;
    for (std::size_t run = 0; run < std::min(runs.size(), report.runs.size()); ++run) {
      if (runs[run].seconds > report.runs[run].seconds) report.runs[run] = std::move(runs[run]);
    }
  }
  report.runs.erase(report.runs.begin(), report.runs.begin() + warm_up_);
  return report;
}

TimedProcess TimedCommand::run(const Setting& setting, const fs::path& folder) const {
  const fs::path trace = fs::absolute(folder / "trace.json");
  const fs::path input_list = fs::absolute(folder / "inputs");
  Launch launch = launch_of(setting, trace);
  launch.variables[io::input_list_variable] = input_list;
  const Words watched = setting.filled_in(watched_);
  const WatchedFiles before(watched);
  const auto start = std::chrono::steady_clock::now();
  execute(launch);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;

  TimedProcess process{read_runs(setting, trace), elapsed.count(), WatchedFiles(watched).written_since(before), {}};
  for (const fs::path& input : io::read_input_list(input_list)) process.inputs.push_back(input.lexically_normal());
  // The sweep's state watches only the words that all settings have.
  Words varied;
  for (std::size_t i = 0; i < watched.size(); ++i) {
    if (watched[i] != watched_[i]) varied.push_back(i == 0 ? program_of(setting) : watched[i]);
  }
  process.inputs = process.inputs + WatchedFiles(varied).files();
  return process;
}

}  // namespace ewald::tune
