#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "drivers/cli/report.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/ranks.hpp"
#include "runtime/io/output_claim.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::cli {

/// A bad engine option. It is not an InputError, because readers put their file's name before those.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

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
  Run(std::string program, SharedOptions options, std::vector<std::string> arguments, Ranks& ranks = Ranks::alone());

  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// The words of the command line that are no options.
  const std::vector<std::string>& arguments() const { return arguments_; }
  /// Under MPI, every rank but the first is quiet.
  bool quiet() const { return options_.quiet; }
  int repeat() const { return options_.repeat; }

  /// The processes that share the work. Their messages need the engine to have started.
  Ranks& ranks() const { return ranks_; }

  /// Starts at the first call, so read and check the input first.
  Engine& engine();

  /// Before the engine starts: leaves the GPUs alone if the cores would end the job before CUDA has started. `estimate`
  /// gives the job's seconds on one core, or any number above its argument. It is not called if the user chose.
  void expect(const std::function<double(double enough)>& estimate);

  /// Before the engine starts: traces at least the first events of each run, also without --trace.
  void keep_schedule(std::size_t events);
  const Report& report() const { return report_; }

  /// Declares a file that is read, so that no output replaces it.
  void input(const std::filesystem::path& path);
  /// A file that appears only if the driver succeeds. Ask for it before the work, so that a bad path is refused early.
  OutputFile& output(const std::filesystem::path& path, FileKind kind = FileKind::unknown);
  /// Names the file that --resume reads. It goes once the outputs have taken their places, which may still fail.
  void remove_after_outputs(std::filesystem::path file) { spent_ = std::move(file); }

  /// Calls `graph`, which submits the work and waits for its results, --repeat times, and times each call.
  void measure(const std::function<void()>& graph);
  /// Adds a figure of the driver's own to the statistics.
  void add_figure(const std::string& key, double value) { report_.figures[key] = value; }
  /// Prints a line on standard error, unless --quiet.
  void say(const std::string& line) const;

  /// The verdict goes into the statistics, and is the last that is printed. Returns the exit status that it asks for.
  int conclude(model::Verdict verdict);

  /// Writes the statistics and the trace, and commits every output.
  void finish();

 private:
  SharedOptions options_;
  Ranks& ranks_;
  std::vector<std::string> arguments_;
  std::vector<std::filesystem::path> inputs_;
  std::list<OutputClaim> claims_;
  std::list<OutputFile> outputs_;
  std::set<std::filesystem::path> destinations_;
  std::filesystem::path spent_;
  OutputFile* stats_file_ = nullptr;
  OutputFile* trace_file_ = nullptr;
  Report report_;
  std::optional<model::Verdict> verdict_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace ewald::cli
