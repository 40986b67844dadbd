#include "runtime/engine/mpi/node_share.hpp"

#include <dlfcn.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "runtime/engine/session/device.hpp"
#include "runtime/engine/session/topology.hpp"

namespace ewald::detail {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

/// A text of the job's description, from the PMIx that MPI has started. Its types are fixed by the PMIx standard.
std::string pmix_text(const char* key) {
  constexpr std::uint32_t all_ranks = UINT32_MAX - 1;
  constexpr std::uint16_t text_type = 3;
  struct Process {
    char job[256];
    std::uint32_t rank;
  } process{{}, all_ranks};
  struct Value {
    std::uint16_t type;
    char* text;
  }* value = nullptr;
  const auto get = reinterpret_cast<int (*)(const Process*, const char*, const void*, std::size_t, Value**)>(
      dlsym(RTLD_DEFAULT, "PMIx_Get"));
  if (get == nullptr || !is_set("PMIX_NAMESPACE")) return {};
  std::string_view(std::getenv("PMIX_NAMESPACE")).copy(process.job, sizeof process.job - 1);
  if (get(&process, key, nullptr, 0, &value) != 0 || value->type != text_type) return {};
  std::string text = value->text != nullptr ? value->text : "";
  std::free(value->text);
  std::free(value);
  return text;
}

/// Unless it is told otherwise, Open MPI binds each of two ranks to a single core, which would idle all the others.
/// Release 4 passes the user's wishes on as variables, and release 5 only through PMIx.
bool is_bound_unasked() {
  if (is_set("PRTE_LAUNCHED")) {
    return !is_set("PRTE_MCA_hwloc_default_binding_policy") && pmix_text("pmix.bindto") == "CORE:IF-SUPPORTED" &&
           pmix_text("pmix.mapby").starts_with("BYCORE");
  }
  return is_set("OMPI_MCA_orte_bound_at_launch") && !is_set("OMPI_MCA_hwloc_base_binding_policy") &&
         !is_set("OMPI_MCA_rmaps_base_mapping_policy") && !is_set("OMPI_MCA_orte_rankfile") &&
         !is_set("OMPI_MCA_hwloc_base_cpu_list");
}

struct Place {
  int index = 0, peers = 0;

  /// With fewer things than peers, several peers get the same one.
  int first_of(int things) const { return things >= peers ? index * things / peers : index % things; }
  int count_of(int things) const { return things >= peers ? (index + 1) * things / peers - first_of(things) : 1; }
};

Place place_among(std::span<const Claim> claims, int own, const auto& is_same) {
  const auto is_peer = [&](const Claim& other) { return is_same(other, claims[own]); };
  return {static_cast<int>(std::ranges::count_if(claims.first(own), is_peer)),
          static_cast<int>(std::ranges::count_if(claims, is_peer))};
}

void bind_to_share(const cpu_set_t& claimed, Place place) {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) return;
  hwloc_bitmap_t all = hwloc_bitmap_alloc(), share = hwloc_bitmap_alloc();
  if (hwloc_topology_load(machine) == 0) {
    hwloc_cpuset_from_glibc_sched_affinity(machine, all, &claimed, sizeof claimed);
    const int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
    std::vector<hwloc_obj_t> cores;
    for (hwloc_obj_t core = nullptr; (core = hwloc_get_next_obj_covering_cpuset_by_depth(machine, all, depth, core));) {
      cores.push_back(core);
    }
    const int count = static_cast<int>(cores.size());
    for (int i = 0; count > 0 && i < place.count_of(count); ++i) {
      hwloc_bitmap_or(share, share, cores[place.first_of(count) + i]->cpuset);
    }
    hwloc_bitmap_and(share, share, all);
    hwloc_set_cpubind(machine, share, HWLOC_CPUBIND_PROCESS);
  }
  hwloc_bitmap_free(all);
  hwloc_bitmap_free(share);
  hwloc_topology_destroy(machine);
}

void choose_gpus(Place place, EngineOptions& options) {
  const int visible = options.gpus == 0 || is_set("STARPU_WORKERS_CUDAID") ? 0 : device_count();
  if (visible == 0) return;
  if (!options.gpus && !is_set("STARPU_NCUDA")) options.gpus = place.count_of(visible);
  std::string devices;
  for (int i = 0; i < visible; ++i) devices += std::to_string((place.first_of(visible) + i) % visible) + ' ';
  devices.pop_back();
  setenv("STARPU_WORKERS_CUDAID", devices.c_str(), 1);
}

}  // namespace

Claim own_claim() {
  Claim claim{};
  const WidenedAffinity widened;
  sched_getaffinity(is_bound_unasked() ? getppid() : 0, sizeof claim.cores, &claim.cores);
  const char* const gpus = std::getenv("CUDA_VISIBLE_DEVICES");
  claim.visible_gpus = std::hash<std::string_view>()(gpus != nullptr ? gpus : "all");
  return claim;
}

void take_share(std::span<const Claim> claims_on_node, int own, EngineOptions& options) {
  const auto same_cores = [](const Claim& a, const Claim& b) { return CPU_EQUAL(&a.cores, &b.cores); };
  const auto same_gpus = [](const Claim& a, const Claim& b) { return a.visible_gpus == b.visible_gpus; };
  bind_to_share(claims_on_node[own].cores, place_among(claims_on_node, own, same_cores));
  choose_gpus(place_among(claims_on_node, own, same_gpus), options);
  if (const std::optional<int> quota = cgroup_cpu_quota(); quota && !options.cpus && !is_set("STARPU_NCPU")) {
    const int cores = std::min(find_topology().cores, *quota / static_cast<int>(claims_on_node.size()));
    options.cpus = std::max(1, cores - options.gpus.value_or(0));
  }
}

}  // namespace ewald::detail
