#include "runtime/engine/ranks.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "codelets/core/error.hpp"

namespace ewald {
namespace {

/// As Open MPI's, MPICH's or Slurm's launcher says.
int launched_processes() {
  if (const char* const use = std::getenv("EWALD_MPI"); use != nullptr && use == std::string_view("off")) return 1;
  const bool slurm_starts_mpi = std::getenv("PMIX_RANK") != nullptr;
  for (const char* const variable :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", slurm_starts_mpi ? "SLURM_STEP_NUM_TASKS" : ""}) {
    if (const char* const count = std::getenv(variable)) return std::atoi(count);
  }
  return 1;
}

/// MPI's own plug-ins need its symbols to be global.
void* load_library() {
  std::error_code failure;
  const std::filesystem::path prefix = std::filesystem::read_symlink("/proc/self/exe", failure).parent_path() / "..";
  for (const char* const folder : {"lib", "lib64"}) {
    const std::filesystem::path beside = prefix / folder / "libewald_mpi.so";
    if (exists(beside, failure)) return dlopen(beside.c_str(), RTLD_NOW | RTLD_GLOBAL);
  }
  return dlopen("libewald_mpi.so", RTLD_NOW | RTLD_GLOBAL);
}

}  // namespace

std::unique_ptr<Ranks> Ranks::join() {
  const int launched = launched_processes();
  if (launched <= 1) return std::make_unique<Ranks>();
  constexpr char alternative[] = "EWALD_MPI=off lets each process work alone";
  void* const library = load_library();
  void* const join = library != nullptr ? dlsym(library, "ewald_join_ranks") : nullptr;
  if (join == nullptr) {
    throw InputError(fmt::format("a launcher started {} processes, but this Ewald has no MPI ({}); {}", launched,
                                 dlerror(), alternative));
  }
  std::unique_ptr<Ranks> ranks(reinterpret_cast<Ranks* (*)()>(join)());
  if (ranks->count() != launched) {
    throw InputError(fmt::format("a launcher started {} processes, but it is not that of Ewald's MPI library; {}",
                                 launched, alternative));
  }
  return ranks;
}

Ranks& Ranks::alone() {
  static Ranks one;
  return one;
}

}  // namespace ewald
