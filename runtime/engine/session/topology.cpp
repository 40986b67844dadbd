#include "runtime/engine/session/topology.hpp"

#include <dlfcn.h>
#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

namespace ewald::detail {
namespace {

namespace fs = std::filesystem;

std::optional<double> quota_in(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {  // Version 2; "max" is no number.
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;          // Version 1; -1 is no limit.
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) return quota / period;
  return {};
}

constexpr std::size_t mask_words = 128;  // 8192 hardware threads.

std::vector<unsigned long> affinity_of(pid_t thread) {
  std::vector<unsigned long> mask(mask_words);
  sched_getaffinity(thread, mask_words * sizeof(long), reinterpret_cast<cpu_set_t*>(mask.data()));
  return mask;
}

void set_own_affinity(const std::vector<unsigned long>& mask) {
  sched_setaffinity(0, mask_words * sizeof(long), reinterpret_cast<const cpu_set_t*>(mask.data()));
}

void add_openmp_places(std::vector<unsigned long>& mask) {
  const auto places = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size_of = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto threads_of = reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  if (places == nullptr || size_of == nullptr || threads_of == nullptr) return;
  for (int place = 0; place < places(); ++place) {
    std::vector<int> threads(size_of(place));
    threads_of(place, threads.data());
    for (const int thread : threads)
      CPU_SET_S(thread, mask_words * sizeof(long), reinterpret_cast<cpu_set_t*>(mask.data()));
  }
}

}  // namespace

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    if (line.starts_with("model name")) return line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return "unknown processor";
}

std::optional<int> cgroup_cpu_quota(const fs::path& root) {
  std::optional<double> tightest;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // number:controllers:/path
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && (',' + controllers + ',').find(",cpu,") == std::string::npos) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_in(mount / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  if (!tightest) return {};
  return static_cast<int>(std::ceil(*tightest));
}

Topology find_topology() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) throw std::runtime_error("hwloc could not start");
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(machine, hwloc_topology_destroy);
  if (hwloc_topology_load(machine) != 0) throw std::runtime_error("hwloc could not read the machine's topology");
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> allowed(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  if (hwloc_get_cpubind(machine, allowed.get(), HWLOC_CPUBIND_PROCESS) != 0) hwloc_bitmap_fill(allowed.get());

  Topology topology;
  topology.machine_threads = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_PU);
  topology.numa_nodes = hwloc_get_nbobjs_by_type(machine, HWLOC_OBJ_NUMANODE);
  std::map<hwloc_obj_t, int> threads_in_core;
  std::multimap<int, unsigned> by_rank_in_core;
  for (hwloc_obj_t thread = nullptr; (thread = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_PU, thread)) != nullptr;) {
    if (hwloc_bitmap_isset(allowed.get(), thread->os_index) == 0) continue;
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(machine, HWLOC_OBJ_CORE, thread);
    by_rank_in_core.emplace(threads_in_core[core != nullptr ? core : thread]++, thread->logical_index);
  }
  for (const auto& [rank, thread] : by_rank_in_core) topology.threads.push_back(thread);
  topology.cores = std::max(1, static_cast<int>(threads_in_core.size()));
  if (const auto quota = cgroup_cpu_quota(); quota && *quota < topology.cores) {
    topology.cores = *quota;
    topology.confined = true;
  }
  return topology;
}

WidenedAffinity::WidenedAffinity() : before_(affinity_of(0)) {
  std::vector<unsigned long> all = before_;
  std::error_code ignored;
  for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task", ignored)) {
    const std::vector<unsigned long> mask = affinity_of(std::stoi(thread.path().filename().string()));
    for (std::size_t i = 0; i < mask_words; ++i) all[i] |= mask[i];
  }
  add_openmp_places(all);
  set_own_affinity(all);
}

WidenedAffinity::~WidenedAffinity() { set_own_affinity(before_); }

NarrowedAffinity::NarrowedAffinity(const std::vector<int>& avoided) : before_(affinity_of(0)) {
  std::vector<unsigned long> rest = before_;
  for (const int thread : avoided)
    CPU_CLR_S(thread, mask_words * sizeof(long), reinterpret_cast<cpu_set_t*>(rest.data()));
  set_own_affinity(rest);  // The system refuses an empty set.
}

NarrowedAffinity::~NarrowedAffinity() { set_own_affinity(before_); }

}  // namespace ewald::detail
