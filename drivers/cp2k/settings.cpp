#include "drivers/cp2k/settings.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <numeric>
#include <vector>

#include "codelets/core/error.hpp"
#include "runtime/io/output_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::cp2k {
namespace {

std::string text_of(const char* variable) {
  const char* const value = std::getenv(variable);
  return std::string(trimmed(value == nullptr ? "" : value));
}

std::optional<int> count_of(const char* variable, int least) {
  const std::string text = text_of(variable);
  if (text.empty()) return {};
  int count = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (failure == std::errc{} && end == text.data() + text.size() && count >= least) return count;
  throw InputError(fmt::format("{} is '{}', but must be a whole number of at least {}", variable, text, least));
}

bool flag_of(const char* variable) {
  const std::string text = folded(text_of(variable));
  if (text == "1" || text == "true" || text == "on" || text == "yes") return true;
  if (text.empty() || text == "0" || text == "false" || text == "off" || text == "no") return false;
  throw InputError(fmt::format("{} is '{}', but must be 1 or 0", variable, text_of(variable)));
}

/// The number that the first of these variables starts with. Slurm writes counts such as "4(x2)".
int launcher_value(std::initializer_list<const char*> variables, int least) {
  for (const char* const variable : variables) {
    const std::string text = text_of(variable);
    int value = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc{}) return std::max(value, least);
  }
  return least;
}

Rank find_rank() {
  return {launcher_value({"OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}, 0),
          launcher_value({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}, 1),
          launcher_value({"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}, 0),
          launcher_value({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"}, 1)};
}

std::string file_of(const char* variable, const Rank& rank) {
  const std::filesystem::path path = text_of(variable);
  return path.empty() || rank.world_size == 1 ? path : file_of_rank(path, rank.world);
}

void check_names() {
  const std::string known[] = {"EWALD_CP2K_CPUS",  "EWALD_CP2K_GPUS",         "EWALD_CP2K_SCHED",
                               "EWALD_CP2K_GRAIN", "EWALD_CP2K_REPRODUCIBLE", "EWALD_CP2K_STATS",
                               "EWALD_CP2K_TRACE", "EWALD_CP2K_DUMP",         "EWALD_CP2K_DUMP_CALLS",
                               "EWALD_CP2K_PROOF", "EWALD_CP2K_ANY_RELEASE"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = std::string_view(*entry).substr(0, std::string_view(*entry).find('='));
    if (!name.starts_with("EWALD_CP2K_") || std::ranges::count(known, name) > 0) continue;
    fmt::print(stderr, "libewald_cp2k: {} is not an option, and has no effect{}\n", name, suggestion(name, known));
  }
}

void share_gpus(const Machine& machine, Settings& settings) {
  std::optional<int>& gpus = settings.engine.gpus;
  gpus = count_of("EWALD_CP2K_GPUS", 0);
  if (!gpus) gpus = count_of("STARPU_NCUDA", 0);
  if (!gpus) gpus = std::min(machine.gpus, std::max(1, machine.gpus / settings.rank.local_size));
  if (*gpus == 0 || *gpus >= machine.gpus) return;
  std::vector<int> devices(*gpus);
  std::iota(devices.begin(), devices.end(), settings.rank.local * *gpus);
  for (int& device : devices) device %= machine.gpus;
  settings.devices = fmt::format("{}", fmt::join(devices, " "));
}

void share_cores(const Machine& machine, Settings& settings) {
  std::optional<int>& cpus = settings.engine.cpus;
  cpus = count_of("EWALD_CP2K_CPUS", 0);
  if (!cpus) cpus = count_of("STARPU_NCPU", 0);
  if (cpus) return;
  const int cores = machine.cores.count / (machine.cores.own ? 1 : settings.rank.local_size);
  // A GPU's driver takes a core.
  cpus = std::max(1, std::min(machine.host_threads.value_or(cores), cores) - *settings.engine.gpus);
}

}  // namespace

bool allows_any_release() { return flag_of("EWALD_CP2K_ANY_RELEASE"); }

Machine find_machine() {
  Machine machine{{}, available_cores(), text_of("EWALD_CP2K_GPUS") == "0" ? 0 : available_gpus()};
  if (void* const ask = dlsym(RTLD_DEFAULT, "omp_get_max_threads")) {
    machine.host_threads = reinterpret_cast<int (*)()>(ask)();
  } else if (const int threads = launcher_value({"OMP_NUM_THREADS"}, 0); threads > 0) {
    machine.host_threads = threads;
  }
  return machine;
}

Settings read_settings(const Machine& machine) {
  Settings settings{find_rank()};
  if (settings.rank.world == 0) check_names();
  share_gpus(machine, settings);
  share_cores(machine, settings);
  settings.stats = file_of("EWALD_CP2K_STATS", settings.rank);
  settings.trace = file_of("EWALD_CP2K_TRACE", settings.rank);
  settings.proof = text_of("EWALD_CP2K_PROOF");
  settings.dump = text_of("EWALD_CP2K_DUMP");
  settings.dump_calls = count_of("EWALD_CP2K_DUMP_CALLS", 0).value_or(std::numeric_limits<int>::max());
  settings.engine.sched = text_of("EWALD_CP2K_SCHED");
  settings.engine.grain = count_of("EWALD_CP2K_GRAIN", 1).value_or(0);
  settings.engine.reproducible = flag_of("EWALD_CP2K_REPRODUCIBLE");
  settings.engine.trace = !settings.trace.empty();
  return settings;
}

}  // namespace ewald::cp2k
