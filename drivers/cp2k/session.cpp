#include "drivers/cp2k/session.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "codelets/core/error.hpp"
#include "drivers/cli/report.hpp"
#include "drivers/cp2k/host.hpp"

namespace ewald::cp2k {
namespace {

namespace fs = std::filesystem;

constexpr int cpu_backend = 12;
constexpr int gpu_backend = 14;
constexpr const char* operation_names[] = {"create", "collocate", "integrate"};

}  // namespace

Session::Session() : settings_(read_settings(find_machine())) {
  // A bad path is refused now, not at the end of the run.
  if (!settings_.stats.empty()) stats_.emplace(settings_.stats, FileKind::statistics);
  if (!settings_.trace.empty()) trace_.emplace(settings_.trace, FileKind::trace);
  if (std::error_code error; !settings_.dump.empty() && !fs::create_directories(settings_.dump, error) && error) {
    throw InputError(fmt::format("EWALD_CP2K_DUMP: cannot make the folder {}: {}", settings_.dump, error.message()));
  }
  if (settings_.devices) setenv("STARPU_WORKERS_CUDAID", settings_.devices->c_str(), 0);
  engine_ = std::make_unique<Engine>(settings_.engine);
}

void Session::note_call(Operation operation, Clock::time_point start) {
  Tally& tally = tallies_[static_cast<int>(operation)];
  if (operation != Operation::create && !has_worked() && settings_.rank.world == 0) {
    const std::string release = host_release();
    fmt::print(stderr, "libewald_cp2k: Ewald {} does the grid work{}, on {} CPU and {} GPU workers\n", EWALD_VERSION,
               release.empty() ? "" : " of CP2K " + release, engine_->workers().cpu, engine_->workers().cuda);
  }
  ++tally.calls;
  tally.seconds += std::chrono::duration<double>(Clock::now() - start).count();
}

void Session::add_counts(Operation operation, const grid::Counts& counts) const {
  static const auto add =
      reinterpret_cast<void (*)(int, int, int, int)>(dlsym(RTLD_DEFAULT, "grid_library_counter_add"));
  for (int rule = 0; rule < 2 && add != nullptr; ++rule) {
    const int kernel = 2 * rule + (operation == Operation::integrate ? 1 : 0);
    for (std::size_t degree = 0; degree < counts[rule].size(); ++degree) {
      const auto count = static_cast<int>(counts[rule][degree]);
      if (count > 0) add(static_cast<int>(degree), has_gpus() ? gpu_backend : cpu_backend, kernel, count);
    }
  }
}

void Session::dump(const std::string& call, std::span<const grid::Record> list, std::vector<grid::Record> values) {
  values.push_back(grid::text_record("call", call));
  const std::string name =
      fmt::format("rank{}-{:04}-{}.dump", settings_.rank.world, ++dumped_, call.substr(0, call.find(' ')));
  grid::write_dump(fs::path(settings_.dump) / name, list, values);
}

void Session::finish() {
  engine_->wait_for_all();
  const double seconds = tally(Operation::collocate).seconds + tally(Operation::integrate).seconds;
  cli::Report report{"libewald_cp2k", engine_->policy(), engine_->workers(), engine_->most_items_running()};
  report.runs.push_back({seconds, engine_->take_statistics()});
  for (std::size_t i = 0; i < tallies_.size(); ++i) {
    report.figures[fmt::format("{}_calls", operation_names[i])] = static_cast<double>(tallies_[i].calls);
    report.figures[fmt::format("{}_seconds", operation_names[i])] = tallies_[i].seconds;
  }
  if (stats_) stats_->write([&](std::ostream& out) { cli::write_statistics(out, report); });
  if (trace_) trace_->write([&](std::ostream& out) { io::write_trace(out, report); });
  if (stats_) stats_->commit();
  if (trace_) trace_->commit();
  if (!has_worked() && settings_.rank.world == 0)
    fmt::print(stderr, "libewald_cp2k: Ewald got no grid work in this run\n");
  if (settings_.proof.empty() || !has_worked()) return;
  OutputFile proof(fs::path(settings_.proof) / fmt::format("rank{}-{}", settings_.rank.world, getpid()),
                   FileKind::state);
  proof.write([&](std::ostream& out) {
    out << fmt::format("Ewald, rank {}: {} collocate and {} integrate calls in {:.3f} s; workers: {} CPU, {} GPU\n",
                       settings_.rank.world, tally(Operation::collocate).calls, tally(Operation::integrate).calls,
                       seconds, report.workers.cpu, report.workers.cuda);
  });
  proof.commit();
}

}  // namespace ewald::cp2k
