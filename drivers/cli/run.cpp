#include "drivers/cli/run.hpp"

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "codelets/core/error.hpp"

namespace ewald::cli {
namespace {

namespace fs = std::filesystem;

void refuse_overwrite(const fs::path& input, const OutputFile& output) {
  std::error_code missing;
  if (fs::is_regular_file(output.target(), missing) && fs::equivalent(input, output.target(), missing)) {
    throw InputError(output.target().string() + ": this is an input; give the output another name");
  }
}

}  // namespace

Run::Run(std::string program, SharedOptions options, std::vector<std::string> arguments)
    : options_(std::move(options)), arguments_(std::move(arguments)) {
  report_.program = std::move(program);
  options_.engine.trace = !options_.trace.empty();
  if (!options_.stats.empty()) stats_file_ = &output(options_.stats);
  if (!options_.trace.empty()) trace_file_ = &output(options_.trace);
}

Engine& Run::engine() {
  if (!engine_) {
    if (options_.engine.gpus == 0) setenv("CUDA_VISIBLE_DEVICES", "", 1);  // Spares the start of the GPUs' driver.
    engine_.emplace(options_.engine);
    report_.policy = engine_->policy();
    report_.workers = engine_->workers();
  }
  return *engine_;
}

void Run::input(const fs::path& path) {
  for (const OutputFile& output : outputs_) refuse_overwrite(path, output);
  inputs_.push_back(path);
}

OutputFile& Run::output(const fs::path& path) {
  OutputFile& file = outputs_.emplace_back(path);
  for (const fs::path& input : inputs_) refuse_overwrite(input, file);
  if (file.destination().empty()) return file;
  if (!destinations_.insert(file.destination()).second)
    throw InputError(path.string() + ": two outputs have this name");
  return file;
}

void Run::measure(const std::function<void()>& graph) {
  Engine& running = engine();
  for (int i = 0; i < options_.repeat; ++i) {
    const auto start = std::chrono::steady_clock::now();
    graph();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    report_.runs.push_back({seconds.count(), running.take_statistics()});
  }
}

void Run::say(const std::string& line) const {
  if (!options_.quiet) std::cerr << line << '\n';
}

void Run::finish() {
  if (report_.runs.empty()) report_.runs.emplace_back();
  if (stats_file_ != nullptr) stats_file_->write([&](std::ostream& out) { write_statistics(out, report_); });
  if (trace_file_ != nullptr) trace_file_->write([&](std::ostream& out) { write_trace(out, report_); });
  for (OutputFile& output : outputs_) output.commit();
  if (engine_ && !options_.quiet) std::cerr << summary(report_);
}

}  // namespace ewald::cli
