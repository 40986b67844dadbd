#include "runtime/engine/machine.hpp"

#include <starpu.h>

#include <algorithm>

#include "runtime/engine/placement/model_folder.hpp"
#include "runtime/engine/placement/policy_choice.hpp"
#include "runtime/engine/record/recorder.hpp"
#include "runtime/engine/session/device.hpp"
#include "runtime/engine/session/topology.hpp"

namespace ewald {

Cores available_cores() {
  const detail::WidenedAffinity affinity;
  const detail::Topology topology = detail::find_topology();
  return {topology.cores, !topology.confined && static_cast<int>(topology.threads.size()) < topology.machine_threads};
}

int available_gpus() { return detail::device_count(); }

MachineDescription describe_machine(const Engine& /*engine*/) {
  const detail::WidenedAffinity affinity;
  const detail::Topology topology = detail::find_topology();
  MachineDescription machine{.processor = detail::processor_name(),
                             .hardware_threads = topology.machine_threads,
                             .numa_nodes = topology.numa_nodes,
                             .usable_cores = topology.cores,
                             .cpu_quota = detail::cgroup_cpu_quota(),
                             .model_folder = detail::models_root(),
                             .policies = detail::known_policies()};
  for (int gpu = 0; gpu < detail::device_count(); ++gpu) machine.gpus.push_back(detail::device_name(gpu));
  for (unsigned from = 0; from < starpu_memory_nodes_get_count(); ++from) {
    const auto bytes = static_cast<std::uint64_t>(std::max<starpu_ssize_t>(starpu_memory_get_total(from), 0));
    machine.memories.push_back({detail::memory_name(from), bytes});
    for (unsigned to = 0; to < starpu_memory_nodes_get_count(); ++to) {
      if (from == to) continue;
      machine.links.push_back({detail::memory_name(from), detail::memory_name(to),
                               1e6 * starpu_transfer_bandwidth(from, to), 1e-6 * starpu_transfer_latency(from, to)});
    }
  }
  return machine;
}

}  // namespace ewald
