// The command of a sweep, and one process of it.
#pragma once

#include <filesystem>

#include "drivers/cli/report.hpp"
#include "drivers/tune/commands.hpp"
#include "drivers/tune/setting.hpp"

namespace ewald::tune {

struct TimedProcess {
  cli::Report report;  // Without the warm-up. Under MPI, each run is that of its slowest rank.
  double seconds = 0;
  Words outputs, inputs;
};

class TimedCommand {
 public:
  /// Throws InputError.
  explicit TimedCommand(const Options& options);

  /// All that a time depends on, but for its setting and the files that the command reads.
  std::string identity() const;
  /// Those that may name inputs and results.
  const Words& watched_words() const { return watched_; }
  std::string program_of(const Setting& setting) const;

  /// The process writes its trace into `folder`. Throws InputError if it refuses, and runtime_error if it fails.
  TimedProcess run(const Setting& setting, const std::filesystem::path& folder) const;

 private:
  Launch launch_of(const Setting& setting, const std::filesystem::path& trace) const;
  cli::Report read_runs(const Setting& setting, const std::filesystem::path& trace) const;

  const Options& options_;
  Words command_;
  Words watched_;
  Words launcher_;
  int warm_up_ = 0;
  int runs_ = 1;  // With the warm-up.
};

}  // namespace ewald::tune
