#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ewald {

/// The cores that this process may use, for a caller that shares a node and so picks EngineOptions itself.
struct Cores {
  int count = 1;
  bool own = false;  // Whether the process is bound to a part of the machine.
};

/// Neither needs an engine. Counting GPUs starts their driver.
Cores available_cores();
int available_gpus();

class Engine;

struct MachineDescription {
  struct Memory {
    std::string name;
    std::uint64_t bytes = 0;  // That the engine may use; 0 if it sets no limit.
  };
  struct Link {
    std::string from, to;
    double bytes_per_second = 0;
    double latency = 0;
  };

  std::string processor;
  std::vector<std::string> gpus;  // Every visible one.
  int hardware_threads = 1;
  int numa_nodes = 1;
  int usable_cores = 1;
  std::optional<int> cpu_quota;  // The cgroup's, in cores.
  std::vector<Memory> memories;
  std::vector<Link> links;  // As StarPU measured them.
  std::filesystem::path model_folder;
  std::vector<std::string> policies;
};

/// The machine as a running engine sees it.
MachineDescription describe_machine(const Engine& engine);

}  // namespace ewald
