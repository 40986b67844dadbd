#include "runtime/engine/record/program_trace.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "codelets/core/error.hpp"
#include "runtime/engine/record/trace_writer.hpp"

namespace ewald::detail {
namespace {

namespace fs = std::filesystem;

std::atomic<bool> was_written = false;

std::string_view value_of(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr ? value : "";
}

/// Under a launcher, every rank but the first writes NAME.rankN.json, as with --trace.
fs::path file_of_this_rank(fs::path file) {
  for (const char* const variable : {"PMIX_RANK", "PMI_RANK"}) {
    const std::string_view rank = value_of(variable);
    if (!rank.empty() && rank != "0")
      return file.replace_extension(fmt::format(".rank{}{}", rank, file.extension().string()));
  }
  return file;
}

bool is_empty_or_a_trace(const fs::path& file) {
  if (!fs::is_regular_file(file)) return false;
  std::string start(1024, '\0');
  start.resize(std::ifstream(file).read(start.data(), std::ssize(start)).gcount());
  return start.empty() || start.find("\"items_in_flight\":") != std::string::npos;
}

}  // namespace

EngineOptions with_variables(EngineOptions options) {
  options.trace = options.trace || !value_of("EWALD_TRACE").empty();
  const std::string_view grain = value_of("EWALD_GRAIN");
  if (options.grain > 0 || grain.empty()) return options;
  const auto [end, failure] = std::from_chars(grain.begin(), grain.end(), options.grain);
  if (failure != std::errc{} || end != grain.end())
    throw InputError(fmt::format("EWALD_GRAIN is '{}', but must be a whole number", grain));
  return options;
}

ProgramTrace::ProgramTrace() {
  const std::string_view name = value_of("EWALD_TRACE");
  if (name.empty()) return;
  if (was_written) throw InputError("EWALD_TRACE records one engine, but this program starts a second");
  file_ = fs::weakly_canonical(fs::absolute(file_of_this_rank(name)));
  if (access(file_.parent_path().c_str(), W_OK) != 0)
    throw InputError(fmt::format("EWALD_TRACE: {} cannot be written: {}", file_.string(), std::strerror(errno)));
  if (fs::exists(file_) && !is_empty_or_a_trace(file_))
    throw InputError(fmt::format("EWALD_TRACE: {} is no trace, and is not replaced", file_.string()));
}

void ProgramTrace::add(const Statistics& statistics) {
  if (!is_wanted()) return;
  const std::lock_guard lock(mutex_);
  events_.trace.insert(events_.trace.end(), statistics.trace.begin(), statistics.trace.end());
  events_.items.insert(events_.items.end(), statistics.items.begin(), statistics.items.end());
}

void ProgramTrace::write(const Engine& engine) noexcept {
  if (events_.items.empty()) return;
  was_written = true;
  const double start = std::ranges::min(events_.items, {}, &ItemTimes::opened).opened;
  const double end = std::ranges::max(events_.items, {}, &ItemTimes::ended).ended;
  const TracedRun run{start, end - start, &events_};
  const fs::path draft = file_.parent_path() / fmt::format(".ewald-trace-{}", getpid());
  try {
    std::ofstream out;
    out.exceptions(std::ios::failbit | std::ios::badbit);
    out.open(draft);
    write_trace_events(out,
                       {program_invocation_short_name, engine.policy(), engine.workers(), engine.most_items_running()},
                       {&run, 1});
    out.close();
    fs::rename(draft, file_);
  } catch (const std::exception&) {
    std::fprintf(stderr, "EWALD_TRACE: %s could not be written: %s\n", file_.c_str(), std::strerror(errno));
    std::remove(draft.c_str());
  }
}

}  // namespace ewald::detail
