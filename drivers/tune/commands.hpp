// ewald-tune's commands. Each returns the exit status.
#pragma once

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "drivers/tune/process.hpp"
#include "runtime/io/file_kind.hpp"

namespace ewald::tune {

/// Something that a sweep varies, from NAME=VALUE,VALUE.
struct Factor {
  std::string name;
  Words values;
};

/// The options of all commands; main.cpp says which takes which. An empty list leaves the choice to the command.
struct Options {
  Words command;          // What follows `--`.
  std::string recording;  // A trace, in its place.
  Words sched;
  std::vector<int> cpus, gpus, grain;  // A grain of 0 is the engine's own.
  std::vector<int> ranks;
  std::vector<Factor> variables, arguments, jobs;
  std::string launcher = "mpirun -n";
  std::optional<int> repeat, warm_up, rounds;
  std::optional<double> budget, margin;
  int items = 0;
  double tolerance = 1e-9;
  double timeout = 0;
  std::string csv, html, save, node, trace, output;
  bool own_program = false;  // The command takes no driver's options, but only the engine's variables.
  bool fresh = false;
  bool reset = false;
  bool rank_per_gpu = false;
  bool quiet = false;

  /// Prints a line on standard error, unless quiet.
  void say(const std::string& line) const;
};

int sweep(const Options& options);
int calibrate(const Options& options);
int simulate(const Options& options);
int graph(const Options& options);
int overhead(const Options& options);
int doctor(const Options& options);
int fxt(const Options& options);

/// The user's trace, or one that the user's command records into `scratch` in `runs` runs.
std::string recorded_trace(const Options& options, const Scratch& scratch, int runs);

/// Throws InputError if the command has not written this file.
void require_trace(const Options& options, const std::filesystem::path& trace);

/// Refuses outputs that cannot be written, or are the same file as each other, as an input, or as a word of the
/// command.
void check_outputs(const Options& options, const std::vector<std::pair<std::string, FileKind>>& outputs,
                   const Words& inputs = {});

/// The file appears when it is whole. An empty name writes nothing.
void write_file(const std::string& path, const std::function<void(std::ostream&)>& content,
                FileKind kind = FileKind::unknown);

/// Where ewald-replay and starpu_fxt_tool are, if they are there.
std::optional<std::string> replay_program();
std::optional<std::string> fxt_tool();

}  // namespace ewald::tune
