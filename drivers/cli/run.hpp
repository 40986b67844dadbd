#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "drivers/cli/report.hpp"
#include "drivers/formats/output_file.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::cli {

struct SharedOptions {
  EngineOptions engine;
  int repeat = 1;
  std::string stats;
  std::string trace;
  bool quiet = false;
};

/// What the shared options do for one call of a driver.
class Run {
 public:
  Run(std::string program, SharedOptions options, std::vector<std::string> arguments);

  /// The words of the command line that are no options.
  const std::vector<std::string>& arguments() const { return arguments_; }
  bool quiet() const { return options_.quiet; }
  int repeat() const { return options_.repeat; }

  /// Starts at the first call, so read and check the input first.
  Engine& engine();

  /// Declares a file that is read, so that no output replaces it.
  void input(const std::filesystem::path& path);
  /// A file that appears only if the driver succeeds. Ask for it before the work, so that a bad path is refused early.
  OutputFile& output(const std::filesystem::path& path);

  /// Calls `graph`, which submits the work and waits for its results, --repeat times, and times each call.
  void measure(const std::function<void()>& graph);
  /// Adds a figure of the driver's own to the statistics.
  void add_figure(const std::string& key, double value) { report_.figures[key] = value; }
  /// Prints a line on standard error, unless --quiet.
  void say(const std::string& line) const;

  /// Writes the statistics and the trace, and commits every output.
  void finish();

 private:
  SharedOptions options_;
  std::vector<std::string> arguments_;
  std::vector<std::filesystem::path> inputs_;
  std::list<OutputFile> outputs_;
  std::set<std::filesystem::path> destinations_;
  OutputFile* stats_file_ = nullptr;
  OutputFile* trace_file_ = nullptr;
  Report report_;
  std::optional<Engine> engine_;
};

}  // namespace ewald::cli
