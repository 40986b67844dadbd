#include "drivers/cli/run.hpp"

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "codelets/core/error.hpp"
#include "runtime/engine/small_job.hpp"
#include "runtime/engine/trace_limit.hpp"
#include "runtime/io/runs/input_list.hpp"

namespace ewald::cli {
namespace {

namespace fs = std::filesystem;

void refuse_overwrite(const fs::path& input, const fs::path& output) {
  std::error_code missing;
  if (fs::is_regular_file(output, missing) && fs::equivalent(input, output, missing)) {
    throw InputError(output.string() + ": this is an input; give the output another name");
  }
}

}  // namespace

Run::Run(std::string program, SharedOptions options, std::vector<std::string> arguments, Ranks& ranks)
    : options_(std::move(options)), ranks_(ranks), arguments_(std::move(arguments)) {
  report_.program = std::move(program);
  options_.engine.trace = !options_.trace.empty();
  options_.quiet = options_.quiet || ranks.rank() > 0;
  const auto own = [&](const fs::path& path) { return ranks.rank() == 0 ? path : file_of_rank(path, ranks.rank()); };
  if (!options_.stats.empty()) stats_file_ = &output(own(options_.stats), FileKind::statistics);
  if (!options_.trace.empty()) trace_file_ = &output(own(options_.trace), FileKind::trace);
  if (ranks.count() > 1) add_figure("ranks", ranks.count());
}

Run::~Run() {
  // After a failure, messages that will never be answered hold on to StarPU. Ranks::end_all ends the process instead.
  if (ranks_.count() > 1 && std::uncaught_exceptions() > 0) static_cast<void>(engine_.release());
}

Engine& Run::engine() {
  if (!engine_) {
    if (options_.engine.gpus == 0) setenv("CUDA_VISIBLE_DEVICES", "", 1);  // Spares the start of the GPUs' driver.
    try {
      ranks_.divide_node(options_.engine);
      engine_ = std::make_unique<Engine>(options_.engine);
    } catch (const InputError& error) {
      throw UsageError(error.what());
    }
    report_.policy = engine_->policy();
    report_.workers = engine_->workers();
    report_.most_items_running = engine_->most_items_running();
    ranks_.connect();
  }
  return *engine_;
}

void Run::expect(const std::function<double(double enough)>& estimate) {
  // Repeats time the graph, not the process.
  if (engine_ || options_.repeat > 1 || ranks_.count() > 1) return;
  const double enough = core_seconds_of_cuda_start(options_.engine);
  if (enough == 0) return;
  const double seconds = estimate(enough);
  if (std::isfinite(seconds)) add_figure("estimated_core_seconds", seconds);
  if (seconds <= enough) options_.engine.gpus = 0;
}

void Run::keep_schedule(std::size_t events) {
  if (!std::exchange(options_.engine.trace, true)) limit_trace(events);
}

void Run::input(const fs::path& path) {
  for (const OutputFile& output : outputs_) refuse_overwrite(path, output.target());
  inputs_.push_back(path);
}

OutputFile& Run::output(const fs::path& path, FileKind kind) {
  for (const fs::path& input : inputs_) refuse_overwrite(input, path);
  OutputFile& file = outputs_.emplace_back(path, kind);
  if (file.destination().empty()) return file;
  if (!destinations_.insert(file.destination()).second)
    throw InputError(path.string() + ": two outputs have this name");
  claims_.emplace_back(file.destination());
  return file;
}

void Run::measure(const std::function<void()>& graph) {
  Engine& running = engine();
  for (int i = 0; i < options_.repeat; ++i) {
    const double start = running.now();
    graph();
    const double seconds = running.now() - start;
    report_.runs.push_back({seconds, running.take_statistics(), start});
  }
}

void Run::say(const std::string& line) const {
  if (!options_.quiet) std::cerr << line << '\n';
}

int Run::conclude(model::Verdict verdict) {
  return verdict_.emplace(std::move(verdict)).grade() == model::Grade::failed ? 1 : 0;
}

void Run::finish() {
  if (ranks_.count() > 1) engine();  // A rank that had no work must connect all the same.
  if (report_.runs.empty()) report_.runs.emplace_back();
  if (stats_file_ != nullptr) stats_file_->write([&](std::ostream& out) { write_statistics(out, report_, verdict_); });
  if (trace_file_ != nullptr) trace_file_->write([&](std::ostream& out) { write_trace(out, report_); });
  io::add_to_input_list(inputs_);
  for (const OutputFile& output : outputs_) output.check();
  ranks_.meet();
  for (OutputFile& output : outputs_) output.commit();
  ranks_.meet();
  std::error_code missing;
  if (!spent_.empty()) fs::remove(spent_, missing);
  ranks_.disconnect();
  if (engine_ && !options_.quiet) std::cerr << summary(report_);
  if (!verdict_) return;
  if (!options_.quiet) std::cerr << summary(*verdict_);
  for (const auto& [grade, reason] : verdict_->findings) {
    if (options_.quiet && grade == model::Grade::failed) std::cerr << report_.program + ": failed: " + reason + '\n';
  }
}

}  // namespace ewald::cli
