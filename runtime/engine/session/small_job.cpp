#include "runtime/engine/small_job.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/engine/session/topology.hpp"

namespace ewald {

double core_seconds_of_cuda_start(const EngineOptions& options) {
  constexpr double cuda_start_seconds = 0.3;
  if (!built_with_cuda || options.cpus || options.gpus || !options.sched.empty() || options.reproducible) return 0;
  for (const char* const variable :
       {"STARPU_NCPU", "STARPU_NCPUS", "STARPU_NCUDA", "STARPU_WORKERS_CUDAID", "STARPU_SCHED"}) {
    if (std::getenv(variable) != nullptr) return 0;
  }
  // Not from hwloc, whose plugins may start the GPUs' driver.
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 0;
  const int threads = CPU_COUNT(&allowed);
  return cuda_start_seconds * std::min(threads, detail::cgroup_cpu_quota().value_or(threads));
}

}  // namespace ewald
