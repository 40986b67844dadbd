#include "drivers/tune/commands.hpp"

#include <iostream>

#include "codelets/core/error.hpp"
#include "runtime/io/output_file.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code missing;
  if (a.empty() || b.empty() || fs::is_other(a, missing)) return false;
  if (fs::exists(a, missing)) return fs::equivalent(a, b, missing);
  return fs::absolute(a).lexically_normal() == fs::absolute(b).lexically_normal();
}

std::optional<std::string> if_there(const fs::path& file) {
  return fs::exists(file) ? std::optional(file.lexically_normal().string()) : std::nullopt;
}

}  // namespace

void Options::say(const std::string& line) const {
  if (!quiet) std::cerr << line << '\n';
}

std::string recorded_trace(const Options& options, const Scratch& scratch, int runs) {
  if (options.recording.empty() == options.command.empty()) {
    throw InputError("give either a file that a driver's --trace wrote, or a driver's command after --");
  }
  if (!options.recording.empty()) return options.recording;
  Words command = located(options.command);
  std::string trace = scratch / "recording.json";
  if (options.own_program) {
    execute({command, {{"EWALD_TRACE", trace}}});
  } else {
    trace = take_option(command, "--trace").value_or(trace);
    const std::string repeat = take_option(command, "--repeat").value_or(std::to_string(runs));
    execute({command + Words{"--trace", trace, "--repeat", repeat}});
  }
  require_trace(options, trace);
  return trace;
}

void require_trace(const Options& options, const fs::path& trace) {
  if (fs::exists(trace)) return;
  throw InputError(options.command[0] + " wrote no trace; " +
                   (options.own_program ? "it must submit work to an ewald::Engine, and destroy that before it ends"
                                        : "if it is not one of Ewald's drivers, give --own"));
}

void check_outputs(const Options& options, const std::vector<std::pair<std::string, FileKind>>& outputs,
                   const Words& inputs) {
  Words taken = inputs + options.command + Words{options.recording};
  for (const auto& [output, kind] : outputs) {
    for (const std::string& other : taken) {
      if (is_same_file(output, other)) throw InputError(output + ": this file is named twice; give it another name");
    }
    if (!output.empty()) taken.push_back(OutputFile(output, kind).target());
  }
}

void write_file(const std::string& path, const std::function<void(std::ostream&)>& content, FileKind kind) {
  if (path.empty()) return;
  OutputFile file(path, kind);
  file.write(content);
  file.commit();
}

std::optional<std::string> replay_program() {
  const char* const named = std::getenv("EWALD_REPLAY");
  return if_there(named != nullptr ? named : own_folder() / "../libexec/ewald-replay");
}

std::optional<std::string> fxt_tool() {
  try {
    return fs::exists(EWALD_FXT_TOOL) ? EWALD_FXT_TOOL : located({"starpu_fxt_tool"})[0];
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace ewald::tune
