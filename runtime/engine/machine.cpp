#include "runtime/engine/machine.hpp"

#include "runtime/engine/device.hpp"
#include "runtime/engine/topology.hpp"

namespace ewald {

Cores available_cores() {
  const detail::WidenedAffinity affinity;
  const detail::Topology topology = detail::find_topology();
  return {topology.cores, !topology.confined && static_cast<int>(topology.threads.size()) < topology.machine_threads};
}

int available_gpus() { return detail::device_count(); }

}  // namespace ewald
