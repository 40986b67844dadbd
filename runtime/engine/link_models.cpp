#include "runtime/engine/link_models.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <starpu.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <string>

#include "runtime/engine/environment.hpp"
#include "runtime/engine/model_folder.hpp"

namespace ewald::detail {
namespace {

namespace fs = std::filesystem;

/// StarPU installs its tools beside its library.
fs::path calibration_tool() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&starpu_init), &library) != 0) {
    fs::path tool = fs::path(library.dli_fname).parent_path() / "../bin/starpu_calibrate_bus";
    if (access(tool.c_str(), X_OK) == 0) return tool;
  }
  return "starpu_calibrate_bus";
}

bool measure_into(const fs::path& folder) {
  ScopedEnvironment environment;
  // If it finds older files in its default folder, StarPU writes there instead.
  for (const char* const variable : {"STARPU_PERF_MODEL_DIR", "STARPU_HOME", "XDG_CACHE_HOME"}) {
    environment.set(variable, folder.string());
  }
  environment.set("STARPU_SCHED", "eager");
  environment.set("STARPU_FXT_TRACE", {});
  environment.set("STARPU_NCPU", "1");
  environment.set("STARPU_NCUDA", "0");  // The links of every visible GPU are measured all the same.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  std::string tool = calibration_tool().string();
  const std::array<char*, 2> arguments{tool.data(), nullptr};
  pid_t child = 0;
  const int failure = posix_spawnp(&child, tool.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return false;
  int status = -1;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

/// StarPU aborts on an empty file, as a crash can leave one.
bool holds_link_models(const fs::path& folder) {
  std::error_code failure;
  int files = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder / "bus", failure)) {
    if (file.file_size(failure) == 0) return false;
    ++files;
  }
  return files > 0;
}

}  // namespace

void measure_links_if_missing(const fs::path& folder) {
  if (!holds_link_models(folder)) measure_into(folder);
}

fs::path link_model_folder(const Topology& topology, int visible_gpus) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const char* const alias = std::getenv("STARPU_HOSTNAME");
  const bool numa = starpu_getenv_number_default("STARPU_USE_NUMA", 0) != 0;
  fs::path folder = models_root() / fmt::format("{}-starpu{}.{}.{}-{}threads-{}{}-{}gpus",
                                                alias != nullptr ? alias : host.data(), STARPU_MAJOR_VERSION,
                                                STARPU_MINOR_VERSION, STARPU_RELEASE_VERSION, topology.machine_threads,
                                                topology.numa_nodes, numa ? "memories" : "numa", visible_gpus);
  std::error_code ignored;
  if (fs::exists(folder / "bus", ignored) && !holds_link_models(folder)) fs::remove_all(folder, ignored);
  if (!fs::exists(folder, ignored)) {
    const fs::path draft = fmt::format("{}.{}", folder.string(), getpid());
    // If the tool is missing, StarPU measures by itself. If another process was quicker, the rename fails.
    if (measure_into(draft)) fs::rename(draft, folder, ignored);
    fs::remove_all(draft, ignored);
  }
  return folder;
}

}  // namespace ewald::detail
