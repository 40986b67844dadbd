#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace ewald::detail {

/// The part of the machine that this process may use.
struct Topology {
  /// hwloc's logical numbers of the allowed hardware threads: one of each core first, then their siblings.
  std::vector<unsigned> threads;
  int cores = 1;          // Held to the cgroup's quota.
  bool confined = false;  // The quota is what limits the cores, so they are shared with other processes.
  int machine_threads = 1;
  int numa_nodes = 1;
};

Topology find_topology();
std::string processor_name();

/// The cores' worth of time, rounded up, that the tightest cgroup above this process grants.
/// `root` is the file system's root.
std::optional<int> cgroup_cpu_quota(const std::filesystem::path& root = "/");

/// While it lives, the calling thread may run wherever a thread of its process may, or OpenMP would place one. New
/// threads inherit that. With OMP_PROC_BIND, merely loading OpenMP, as StarPU does, binds the main thread to one core.
class WidenedAffinity {
 public:
  WidenedAffinity();
  ~WidenedAffinity();
  WidenedAffinity(const WidenedAffinity&) = delete;
  WidenedAffinity& operator=(const WidenedAffinity&) = delete;

 private:
  std::vector<unsigned long> before_;
};

/// While it lives, the calling thread keeps off these hardware threads (the system's numbers), unless it has no other.
class NarrowedAffinity {
 public:
  explicit NarrowedAffinity(const std::vector<int>& avoided);
  ~NarrowedAffinity();
  NarrowedAffinity(const NarrowedAffinity&) = delete;
  NarrowedAffinity& operator=(const NarrowedAffinity&) = delete;

 private:
  std::vector<unsigned long> before_;
};

}  // namespace ewald::detail
