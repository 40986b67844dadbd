// One row of a sweep.
#pragma once

#include <span>
#include <string>

#include "drivers/tune/analysis.hpp"
#include "drivers/tune/setting.hpp"
#include "drivers/tune/sweep/ranking.hpp"
#include "runtime/io/runs/compare.hpp"

namespace ewald::tune {

/// One process.
struct Measurement {
  int round = 0;
  double process_seconds = 0;  // All of it, for the budget.
  Bounds bounds{};             // The lowest of its runs.
  std::vector<double> runs{};  // Their seconds, sorted, without the warm-up.

  double seconds() const { return runs[runs.size() / 2]; }
};

/// From a trace without warm-up runs.
Measurement measurement_of(const cli::Report& report);

/// What is known of the one run whose events are kept.
struct KeptRun {
  std::filesystem::path trace;
  std::string policy;
  Workers workers;
  double seconds = 0;
  double idle = 0;
  std::uint64_t bytes_moved = 0;
};

/// Of the trace's median run.
KeptRun kept_run_of(std::filesystem::path trace, const cli::Report& report);

struct Outcome {
  Setting asked;
  std::string error{};  // If it failed; then the rest is empty.
  std::vector<Measurement> measurements{};
  KeptRun kept{};
  std::optional<io::Difference> difference{};  // From the first setting's outputs, if the command has any.
  Bounds bounds{};                             // From share_bounds.
  std::optional<Standing> standing{};          // From rank_within_jobs, unless it failed or differs.

  bool succeeded() const { return !measurements.empty(); }
  bool differs(double tolerance) const { return difference && difference->relative > tolerance; }

  /// The seconds of all timed runs, sorted.
  std::vector<double> runs() const;
  double seconds() const;
  double spread() const;
  /// A confidence interval that holds seconds().
  std::optional<std::pair<double, double>> interval() const;
  /// With what the program chose. A policy from a library goes by the library's name.
  Setting used() const;
};

/// Gives settings that differ only in policy and variables the lowest bounds of all their runs, so that none beats it.
void share_bounds(std::span<Outcome> outcomes, double tolerance);

/// Sets the standings, from the rounds before `end_round`.
void rank_within_jobs(std::span<Outcome> outcomes, int end_round, const RankingRule& rule, double tolerance);

/// For each job: the best first; then those whose result differs, and those that failed.
std::vector<std::vector<Outcome>> rankings_of(std::span<const Outcome> outcomes);

}  // namespace ewald::tune
