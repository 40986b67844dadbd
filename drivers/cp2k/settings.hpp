// The library's options, which come from the environment, and its share of the node.
#pragma once

#include <optional>
#include <string>

#include "runtime/engine/engine.hpp"
#include "runtime/engine/machine.hpp"

namespace ewald::cp2k {

/// As the launcher tells it, since the library does not link MPI.
struct Rank {
  int world = 0;
  int world_size = 1;
  int local = 0;
  int local_size = 1;
};

struct Settings {
  Rank rank;
  EngineOptions engine;
  std::optional<std::string> devices;  // For STARPU_WORKERS_CUDAID, where ranks share the node's GPUs.
  std::string stats;                   // With several ranks, each has the rank in its name.
  std::string trace;
  std::string proof;  // Folders.
  std::string dump;
  int dump_calls = 0;
};

/// What the settings are chosen from, apart from the environment.
struct Machine {
  std::optional<int> host_threads;  // What the host program's OpenMP runtime would start.
  Cores cores;
  int gpus = 0;
};

/// Whether the user vouches for a release of CP2K that is not known.
bool allows_any_release();

Machine find_machine();
/// Throws InputError, naming the variable.
Settings read_settings(const Machine& machine);

}  // namespace ewald::cp2k
