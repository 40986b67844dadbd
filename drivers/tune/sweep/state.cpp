// | File       | Holds                                                                                  |
// | sweep      | a stamp, then the command's outputs                                                    |
// | inputs     | each file that a process read, with its stamp                                          |
// | finished   | the number of finished rounds                                                          |
// | KEY.json   | a setting's trace. Without KEY.rounds, its runs are the setting's only measurement     |
// | KEY.rounds | a line for each measurement                                                            |
// | KEY.match  | how its result differs. It is written last, so a setting without it is measured again |
// | reference* | for each job, copies of the outputs, numbered in the order of their names              |
#include "drivers/tune/sweep/state.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <limits>
#include <sstream>

#include "codelets/core/error.hpp"
#include "drivers/tune/commands.hpp"
#include "drivers/tune/sweep/watched_files.hpp"
#include "runtime/io/digests.hpp"
#include "runtime/io/runs/trace_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::tune {
namespace {

namespace fs = std::filesystem;

std::string name_for(const std::string& text) { return fmt::format("{:016x}", hash_of(text)); }

std::vector<Measurement> read_measurements(const fs::path& file) {
  std::vector<Measurement> all;
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream numbers(line);
    Measurement& one = all.emplace_back();
    numbers >> one.round >> one.process_seconds >> one.bounds.critical_path >> one.bounds.work;
    for (double seconds = 0; numbers >> seconds && seconds > 0;) one.runs.push_back(seconds);
    if (one.runs.empty() || !numbers.eof() || one.round < 0) throw InputError(file.string() + " is damaged");
  }
  return all;
}

void write_state(const fs::path& file, const std::function<void(std::ostream&)>& content) {
  write_file(file, content, FileKind::state);
}

}  // namespace

SweepState::SweepState(fs::path folder, Words command, std::string identity, Words own_files)
    : folder_(std::move(folder)),
      command_(std::move(command)),
      identity_(std::move(identity)),
      own_files_(std::move(own_files)) {
  std::error_code failure;
  fs::create_directory(folder_, failure);
  const fs::path lock = folder_ / "ewald-tune.lock";
  if (failure || !(fs::is_empty(folder_) || fs::exists(lock))) {
    throw InputError(folder_.string() + ": the sweep needs this name for a folder of its own; give --csv another name");
  }
  lock_ = open(lock.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(lock_);
    throw InputError(folder_.string() + ": another sweep is running here");
  }
}

SweepState::~SweepState() {
  std::error_code ignored;
  fs::remove_all(folder_ / "process", ignored);
  if (!fs::exists(folder_ / "sweep", ignored)) fs::remove_all(folder_, ignored);
  close(lock_);
}

std::set<fs::path> SweepState::written_files() const {
  std::set<fs::path> written;
  for (const std::string& file : Words(outputs_.begin(), outputs_.end()) + own_files_) {
    if (!file.empty()) written.insert(fs::absolute(file).lexically_normal());
  }
  return written;
}

std::string SweepState::stamp() const {
  const std::set<fs::path> written = written_files();
  const auto is_written = [&](const fs::path& file) { return written.contains(file); };
  return fmt::format("ewald-sweep 1 {} {:016x}", name_for(identity_), WatchedFiles(command_).fingerprint(is_written));
}

bool SweepState::can_resume() {
  std::ifstream file(folder_ / "sweep");
  std::string stored;
  std::getline(file, stored);
  for (std::string output; file >> std::quoted(output);) outputs_.insert(output);
  std::ifstream inputs(folder_ / "inputs");
  for (std::string input, stamp; inputs >> std::quoted(input) >> std::quoted(stamp);) input_stamps_[input] = stamp;
  return stored == stamp() && !changed_input();
}

void SweepState::clear() {
  outputs_.clear();
  input_stamps_.clear();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() != ".lock") fs::remove_all(entry.path());
  }
}

fs::path SweepState::file_of(const Setting& setting, const char* extension) const {
  // A policy's library may be rebuilt between two sweeps.
  const bool is_library = names_library(setting.sched);
  const std::uint64_t library = WatchedFiles({setting.sched}).fingerprint([&](const fs::path&) { return !is_library; });
  std::string key = command_line(setting.options()) + std::to_string(library);
  if (setting.ranks > 1) key += fmt::format(" --ranks {}", *setting.ranks);
  if (!setting.variables.empty()) key += " --env " + text_of(setting.variables);
  if (!setting.arguments.empty()) key += " --arg " + text_of(setting.arguments);
  if (!setting.job.empty()) key += " --job " + text_of(setting.job);
  return folder_ / (name_for(key) + extension);
}

Outcome SweepState::find(const Setting& setting) const {
  std::ifstream match(file_of(setting, ".match"));
  bool was_compared = false;
  io::Difference difference;
  std::string relative;
  if (!(match >> was_compared >> difference.same_bytes >> relative >> std::quoted(difference.where))) return {setting};
  difference.relative = parse_real(relative).value_or(std::numeric_limits<double>::infinity());
  try {
    const cli::Report report = io::read_trace(file_of(setting, ".json"));
    Outcome outcome{.asked = setting,
                    .measurements = read_measurements(file_of(setting, ".rounds")),
                    .kept = kept_run_of(file_of(setting, ".json"), report)};
    if (outcome.measurements.empty()) outcome.measurements.push_back(measurement_of(report));
    if (was_compared) outcome.difference = difference;
    return outcome;
  } catch (const InputError&) {
    return {setting};  // It is measured again.
  }
}

void SweepState::store(Outcome& outcome, cli::Report report) {
  const double median = outcome.seconds();
  if (outcome.kept.trace.empty() ||
      std::abs(outcome.measurements.back().seconds() - median) < std::abs(outcome.kept.seconds - median)) {
    cli::TimedRun typical = std::move(report.runs[io::typical_run(report, 0)]);
    report.runs.clear();
    report.runs.push_back(std::move(typical));
    outcome.kept = kept_run_of(file_of(outcome.asked, ".json"), report);
    write_state(outcome.kept.trace, [&](std::ostream& out) { io::write_trace(out, report); });
  }
  write_state(file_of(outcome.asked, ".rounds"), [&](std::ostream& out) {
    for (const Measurement& each : outcome.measurements) {
      out << fmt::format("{} {} {} {} {}\n", each.round, each.process_seconds, each.bounds.critical_path,
                         each.bounds.work, fmt::join(each.runs, " "));
    }
  });
  if (outcome.measurements.size() > 1) return;
  write_state(file_of(outcome.asked, ".match"), [&](std::ostream& out) {
    const io::Difference difference = outcome.difference.value_or(io::Difference{});
    out << fmt::format("{:d} {:d} {} ", outcome.difference.has_value(), difference.same_bytes, difference.relative)
        << std::quoted(difference.where) << '\n';
  });
}

void SweepState::forget(const Setting& setting) {
  for (const char* const extension : {".match", ".rounds", ".json"}) fs::remove(file_of(setting, extension));
}

int SweepState::finished_rounds() const {
  int count = 0;
  std::ifstream(folder_ / "finished") >> count;
  return std::max(count, 0);
}

void SweepState::set_finished_rounds(int count) {
  write_state(folder_ / "finished", [&](std::ostream& out) { out << count << '\n'; });
}

void SweepState::add_files(const Words& outputs, const Words& inputs) {
  const std::size_t outputs_before = outputs_.size();
  outputs_.insert(outputs.begin(), outputs.end());
  if (outputs_.size() > outputs_before || !fs::exists(folder_ / "sweep")) {
    write_state(folder_ / "sweep", [&](std::ostream& out) {
      out << stamp() << '\n';
      for (const std::string& output : outputs_) out << std::quoted(output) << '\n';
    });
  }
  const std::size_t inputs_before = input_stamps_.size();
  for (const std::string& input : inputs) {
    if (!input_stamps_.contains(input)) input_stamps_[input] = stamp_of(input);
  }
  if (input_stamps_.size() == inputs_before) return;
  write_state(folder_ / "inputs", [&](std::ostream& out) {
    for (const auto& [input, stamp] : input_stamps_) out << std::quoted(input) << ' ' << std::quoted(stamp) << '\n';
  });
}

std::optional<std::string> SweepState::changed_input() const {
  const std::set<fs::path> written = written_files();
  for (const auto& [input, stamp] : input_stamps_) {
    if (!written.contains(input) && stamp_of(input) != stamp) return input;
  }
  return {};
}

fs::path SweepState::reference_of(const NamedValues& job) const {
  return folder_ / ("reference-" + name_for(text_of(job)));
}

bool SweepState::has_reference(const NamedValues& job) const { return fs::exists(reference_of(job)); }

void SweepState::keep_as_reference(const NamedValues& job, const Words& outputs) {
  const fs::path draft = folder_ / "copies";
  fs::remove_all(draft);
  fs::create_directory(draft);
  for (std::size_t i = 0; i < outputs.size(); ++i) fs::copy_file(outputs[i], draft / std::to_string(i));
  fs::rename(draft, reference_of(job));
}

io::Difference SweepState::compare_with_reference(const NamedValues& job, const Words& outputs) const {
  const fs::directory_iterator copies(reference_of(job));
  if (std::distance(begin(copies), end(copies)) != std::ssize(outputs)) {
    return {false, std::numeric_limits<double>::infinity(), "the number of output files"};
  }
  io::Difference worst;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    worst.include(io::compare_outputs(reference_of(job) / std::to_string(i), outputs[i]));
  return worst;
}

void SweepState::drop_references() {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename().string().starts_with("reference")) fs::remove_all(entry.path());
  }
}

fs::path SweepState::empty_process_folder() const {
  fs::path folder = folder_ / "process";
  fs::remove_all(folder);
  fs::create_directory(folder);
  return folder;
}

}  // namespace ewald::tune
