#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <iostream>

#include "codelets/core/error.hpp"
#include "drivers/cli/driver.hpp"
#include "drivers/grid/check.hpp"
#include "runtime/io/grid/output.hpp"
#include "runtime/io/text/spelling.hpp"
#include "runtime/workflow/core_seconds.hpp"
#include "runtime/workflow/grid/workspace.hpp"

namespace ewald::grid {
namespace {

constexpr char usage[] = R"(
Collocates products of Gaussians on a multigrid, and integrates potentials over them, as CP2K's grid library does.

  ewald-grid collocate IN [--func NAME] -o OUT.h5
  ewald-grid integrate IN [--tau] [--forces] [--virial] -o OUT.h5
  ewald-grid convert DUMP -o IN.h5     make an input from a call that libewald_cp2k.so dumped
  ewald-grid check FILE.task...        compare with the results in CP2K's single-task files

IN is an HDF5 input (docs/grid.md), or a single-task file whose name ends in .task.
)";

struct Options {
  std::string output;
  std::string function;
  IntegrateOptions integrate;
  bool pageable = false;
};

Function parse_function(const std::string& name) {
  if (const std::optional<Function> function = function_named(trimmed(name))) return *function;
  std::vector<std::string_view> names;
  for (const NamedFunction& known : all_functions()) names.push_back(known.name);
  throw InputError(fmt::format("--func is '{}', but must be one of {}", name, fmt::join(names, ", ")));
}

bool is_task_file(const std::filesystem::path& path) { return folded(path.extension().string()) == ".task"; }

/// Makes the list again for each repeat, as a step of molecular dynamics does, and reports the median time.
void time_creation(cli::Run& run, TaskList& list, const Problem& problem) {
  if (run.repeat() == 1) return;
  std::vector<double> seconds;
  for (int i = 0; i < std::min(run.repeat(), 9); ++i) {
    const auto start = std::chrono::steady_clock::now();
    list.replace(problem);
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  run.add_figure("create_seconds", seconds[(seconds.size() - 1) / 2]);
}

void compute(cli::Run& run, const Options& options, const std::filesystem::path& path, bool integrates) {
  Function function = options.function.empty() ? Function::AB : parse_function(options.function);
  const OutputFile& output = run.output(options.output, FileKind::grid_output);
  GridInput input;
  if (is_task_file(path)) {
    const TaskFile file = read_task_file(path);
    if (options.function.empty()) function = file.function;
    input = file.input(!integrates);
  } else {
    input = read_input(path, integrates);
  }
  run.expect([&](double) { return workflow::core_seconds(input.data.problem()); });
  Workspace work(run.engine(), path, input, integrates, options.pageable);
  time_creation(run, work.list, input.data.problem());
  const std::vector<Level> levels = std::exchange(input, {}).data.levels;

  if (integrates) {
    Derivatives derivatives;
    run.measure([&] { derivatives = work.integrate(options.integrate); });
    write_integration(output, options.integrate, work.hab.span(), derivatives, work.list.counts(options.integrate));
  } else {
    run.measure([&] { work.collocate(function); });
    write_collocation(output, function, levels, work.grids, work.list.counts(function));
  }
}

void convert(cli::Run& run, const Options& options, const std::filesystem::path& path) {
  const OutputFile& output = run.output(options.output, FileKind::grid_input);
  const std::vector<Record> records = read_dump(path);
  write_input(output, records);
  const auto call = std::ranges::find(records, "call", &Record::name);
  if (const auto* const text = call == records.end() ? nullptr : std::get_if<std::vector<char>>(&call->values)) {
    run.say(fmt::format("repeat the call with: ewald-grid {} {} -o OUT.h5", std::string(text->begin(), text->end()),
                        options.output));
  }
}

int check(cli::Run& run, std::span<const std::string> paths) {
  constexpr double seconds_of_task_file = 0.01;
  std::vector<TaskFile> files;
  for (const std::string& path : paths) files.push_back(read_task_file(path));
  run.expect([&](double) { return seconds_of_task_file * static_cast<double>(files.size()); });
  bool passed = true;
  run.measure([&] {
    for (std::size_t i = 0; i < files.size(); ++i)
      passed = check_task(run.engine(), paths[i], files[i], std::cout) && passed;
  });
  return passed ? 0 : 1;
}

void check_usage(const std::string& command, const Options& options, std::size_t files) {
  const std::string commands[] = {"collocate", "integrate", "convert", "check"};
  if (std::ranges::count(commands, command) == 0) {
    throw InputError(fmt::format("the command is '{}', but must be one of {}{}", command, fmt::join(commands, ", "),
                                 suggestion(command, commands)));
  }
  if (files == 0 || (files > 1 && command != "check")) {
    throw InputError(fmt::format("{} needs one input file, but got {}", command, files));
  }
  if (options.output.empty() && command != "check") throw InputError(command + " needs an output file: give -o FILE");
  const auto only_for = [&](bool given, const char* option, bool applies) {
    if (given && !applies) throw InputError(fmt::format("{} does not apply to {}", option, command));
  };
  only_for(!options.output.empty(), "--output", command != "check");
  only_for(!options.function.empty(), "--func", command == "collocate");
  only_for(options.integrate.tau, "--tau", command == "integrate");
  only_for(options.integrate.forces, "--forces", command == "integrate");
  only_for(options.integrate.virial, "--virial", command == "integrate");
}

int run_command(cli::Run& run, const Options& options) {
  if (run.arguments().empty()) throw InputError("give a command: collocate, integrate, convert or check");
  const std::string& command = run.arguments().front();
  const std::span<const std::string> files = std::span{run.arguments()}.subspan(1);
  check_usage(command, options, files.size());
  for (const std::string& file : files) run.input(file);
  if (command == "check") return check(run, files);
  if (command == "convert") {
    convert(run, options, files[0]);
  } else {
    compute(run, options, files[0], command == "integrate");
  }
  return 0;
}

}  // namespace
}  // namespace ewald::grid

int main(int argc, char** argv) {
  namespace po = ewald::cli::po;
  ewald::grid::Options options;
  ewald::cli::Program program{"ewald-grid", ewald::grid::usage};
  auto add = program.options.add_options();
  add("output,o", po::value(&options.output)->value_name("FILE"), "the HDF5 file to write");
  add("func", po::value(&options.function)->value_name("NAME"),
      "what to collocate, such as DADB (default: AB, or a .task file's own)");
  add("tau", po::bool_switch(&options.integrate.tau), "integrate the kinetic energy density in place of the density");
  add("forces", po::bool_switch(&options.integrate.forces), "also compute the forces");
  add("virial", po::bool_switch(&options.integrate.virial), "also compute the virial");
  add("pageable", po::bool_switch(&options.pageable), "keep matrices and grids in ordinary memory, for timing");
  return ewald::cli::run_program(program, argc, argv,
                                 [&](ewald::cli::Run& run) { return ewald::grid::run_command(run, options); });
}
