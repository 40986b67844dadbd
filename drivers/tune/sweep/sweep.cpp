#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <random>
#include <set>

#include "codelets/core/error.hpp"
#include "drivers/report/text.hpp"
#include "drivers/tune/sweep/design.hpp"
#include "drivers/tune/sweep/state.hpp"
#include "drivers/tune/sweep/tables.hpp"
#include "drivers/tune/sweep/timed_command.hpp"
#include "drivers/tune/sweep/watched_files.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;

constexpr double default_budget_seconds = 60;

/// It ends the sweep, where another error fails only its setting.
class ChangedInput : public std::runtime_error {
 public:
  explicit ChangedInput(const std::string& file)
      : std::runtime_error(file + " changed during the sweep, so its times are not comparable; run the sweep again") {}
};

Words results_among(Words outputs) {
  std::erase_if(outputs, io::is_report);
  return outputs;
}

/// The programs and the policies' libraries.
Words code_of(const TimedCommand& command, const std::vector<Setting>& settings) {
  std::set<std::string> files;
  for (const Setting& setting : settings) {
    files.insert(command.program_of(setting));
    if (names_library(setting.sched)) files.insert(setting.sched);
  }
  return {files.begin(), files.end()};
}

class Sweep {
 public:
  Sweep(const Options& options, const TimedCommand& command, const std::vector<Setting>& settings)
      : options_(options),
        rule_{options.margin.value_or(RankingRule{}.margin), options.rounds.value_or(RankingRule{}.max_rounds)},
        command_(command),
        code_(code_of(command, settings)),
        code_at_start_(code_),
        can_resume_(!options.csv.empty() && !OutputFile(options.csv).destination().empty()),
        state_(can_resume_ ? options.csv + ".state" : scratch_.emplace() / "state", command.watched_words(),
               command.identity(), {options.csv, options.csv + ".old", options.html, options.save}) {
    std::error_code missing;
    const bool has_rows = can_resume_ && fs::is_regular_file(options.csv, missing);
    if (options.fresh || !has_rows || !state_.can_resume()) {
      state_.clear();
      replaces_other_ = has_rows && !options.fresh;
    }
    for (const Setting& setting : settings) outcomes_.push_back(state_.find(setting));
  }

  int run() {
    if (const auto known = std::ranges::count_if(outcomes_, &Outcome::succeeded); known > 0) {
      options_.say(fmt::format("Resuming: {} of {} settings are measured already; --fresh would measure them again",
                               known, outcomes_.size()));
    }
    int round = state_.finished_rounds();
    measure_new_settings(round);
    state_.drop_references();
    while (run_round(round)) state_.set_finished_rounds(++round);
    write_rows();
    return conclude();
  }

 private:
  /// In the order given, since the first setting's result is the reference.
  void measure_new_settings(int round) {
    for (std::size_t i = 0; i < outcomes_.size(); ++i) {
      Outcome& outcome = outcomes_[i];
      if (outcome.succeeded()) continue;
      attempt(outcome, round);
      options_.say(fmt::format("[{}/{}] {}: {}", i + 1, outcomes_.size(), outcome.used().label(),
                               outcome.succeeded() ? report::duration(outcome.seconds()) : "failed"));
    }
  }

  /// Runs the settings that need it once each, in a random order. Only earlier rounds decide which those are, so an
  /// interrupted round resumes as it began. Returns whether any setting has a time from this round.
  bool run_round(int round) {
    rank_within_jobs(outcomes_, round, rule_, options_.tolerance);
    const auto has_round = [&](const Outcome& outcome) {
      return outcome.succeeded() && outcome.measurements.back().round >= round;
    };
    std::vector<Outcome*> due;
    for (Outcome& outcome : outcomes_) {
      if (outcome.standing && outcome.standing->needs_round && !has_round(outcome)) due.push_back(&outcome);
    }
    if (!due.empty() && has_budget_for(round)) {
      options_.say(fmt::format("Round {}: {} of {} settings", round + 1, due.size(), outcomes_.size()));
      std::shuffle(due.begin(), due.end(), std::mt19937(round));
      for (Outcome* outcome : due) attempt(*outcome, round);
      return true;
    }
    return std::ranges::any_of(outcomes_, has_round);
  }

  /// The budget starts anew when a setting joins, since the others must run beside it to be compared with it.
  bool has_budget_for(int round) const {
    int first_round = 0;
    for (const Outcome& outcome : outcomes_) {
      if (outcome.standing) first_round = std::max(first_round, outcome.measurements.front().round);
    }
    double spent = 0;
    for (const Outcome& outcome : outcomes_) {
      for (const Measurement& each : outcome.measurements) {
        if (each.round >= first_round && each.round < round) spent += each.process_seconds;
      }
    }
    const bool is_needed = !options_.budget && round < first_round + min_rounds;
    return is_needed || round == first_round || spent < options_.budget.value_or(default_budget_seconds);
  }

  void attempt(Outcome& outcome, int round) {
    const auto fail = [&](const std::exception& error) {
      state_.forget(outcome.asked);
      outcome = {outcome.asked, error.what()};
    };
    try {
      measure(outcome, round);
    } catch (const ChangedInput&) {
      throw;
    } catch (const InputError& error) {
      if (std::ranges::none_of(outcomes_, has_ended)) throw;  // The command itself is wrong.
      was_refused_ = true;
      fail(error);
    } catch (const std::runtime_error& error) {
      fail(error);
    }
    if (can_resume_) write_rows();
  }

  void measure(Outcome& outcome, int round) {
    const NamedValues& job = outcome.asked.job;
    const bool is_first = !outcome.succeeded();
    if (is_first) restore_reference(job);
    TimedProcess process = command_.run(outcome.asked, state_.empty_process_folder());
    state_.add_files(process.outputs, process.inputs);
    if (const std::optional<std::string> file = state_.changed_input()) throw ChangedInput(*file);
    if (const Words files = WatchedFiles(code_).written_since(code_at_start_); !files.empty())
      throw ChangedInput(files[0]);

    if (is_first) {
      const Words results = results_among(process.outputs);
      if (!state_.has_reference(job) && !results.empty()) state_.keep_as_reference(job, results);
      if (state_.has_reference(job)) outcome.difference = state_.compare_with_reference(job, results);
    }
    Measurement& measurement = outcome.measurements.emplace_back(measurement_of(process.report));
    measurement.round = round;
    measurement.process_seconds = process.seconds;
    state_.store(outcome, std::move(process.report));
  }

  /// A finished sweep keeps no copy of the outputs, so one that grows makes them again.
  void restore_reference(const NamedValues& job) {
    if (state_.has_reference(job)) return;
    const auto trusted = std::ranges::find_if(outcomes_, [&](const Outcome& other) {
      return other.asked.job == job && other.difference && !other.differs(0);
    });
    if (trusted == outcomes_.end()) return;
    state_.keep_as_reference(job, results_among(command_.run(trusted->asked, state_.empty_process_folder()).outputs));
  }

  static bool has_ended(const Outcome& outcome) { return outcome.succeeded() || !outcome.error.empty(); }

  void write_rows() {
    if (std::exchange(replaces_other_, false)) {
      fs::copy_file(options_.csv, options_.csv + ".old", fs::copy_options::overwrite_existing);
      options_.say(fmt::format("{0} was from another command, program or input, and is now {0}.old", options_.csv));
    }
    share_bounds(outcomes_, options_.tolerance);
    write_file(options_.csv, [&](std::ostream& out) { write_csv(out, outcomes_, options_.tolerance); });
  }

  int conclude() const {
    const std::vector<std::vector<Outcome>> rankings = rankings_of(outcomes_);
    write_file(options_.html, [&](std::ostream& out) { write_html(out, rankings, rule_, options_); });
    for (const std::vector<Outcome>& ranking : rankings) {
      if (options_.quiet) break;
      if (rankings.size() > 1) std::cout << '\n' << text_of(ranking[0].asked.job) << '\n';
      std::cout << report::plain_table(ranking_table(ranking, options_.tolerance)) << conclusion(ranking, rule_)
                << std::endl;
    }
    const Outcome& best = rankings[0][0];
    if (best.succeeded()) {
      write_file(options_.save, [&](std::ostream& out) { write_settings(out, best); });
      const std::string unsaved =
          Setting{.ranks = best.asked.ranks, .variables = best.asked.variables, .arguments = best.asked.arguments}
              .label();
      if (!options_.save.empty() && unsaved != Setting{}.label())
        options_.say(
            fmt::format("{} holds the engine's options. The best setting also had: {}", options_.save, unsaved));
      if (!best.difference) options_.say("No results were compared, since the command wrote no file that it names.");
    }
    return report_faults();
  }

  int report_faults() const {
    int status = 0;
    for (const Outcome& outcome : outcomes_) {
      std::string fault = outcome.error;
      if (outcome.difference && outcome.differs(options_.tolerance)) {
        fault = fmt::format("the result differs from the first setting's by {:.2g} in {}", outcome.difference->relative,
                            outcome.difference->where);
      }
      if (fault.empty()) continue;
      std::cerr << fmt::format("ewald-tune: {}: {}\n", outcome.used().label(), fault);
      status = was_refused_ ? 2 : 1;
    }
    return status;
  }

  const Options& options_;
  const RankingRule rule_;
  const TimedCommand& command_;
  const Words code_;
  const WatchedFiles code_at_start_;
  const bool can_resume_;
  std::optional<Scratch> scratch_;
  SweepState state_;
  std::vector<Outcome> outcomes_;
  bool replaces_other_ = false;
  bool was_refused_ = false;
};

}  // namespace

int sweep(const Options& options) {
  const TimedCommand command(options);
  check_outputs(
      options,
      {{options.csv, FileKind::timings_csv}, {options.html, FileKind::report}, {options.save, FileKind::settings}});
  return Sweep(options, command, settings_to_sweep(options)).run();
}

}  // namespace ewald::tune
