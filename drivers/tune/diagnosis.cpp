#include "drivers/tune/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace ewald::tune {
namespace {

constexpr double slowest_usual_link = 8e9;      // PCIe 3 with all 16 lanes gives 12 GB/s.
constexpr double min_share_of_best_link = 0.6;  // Half the lanes give 0.5.
constexpr double max_usual_factor = 100;
constexpr char recalibration[] = "run 'ewald-tune calibrate --reset', then 'ewald-tune calibrate'";

void check_workers(const Observations& seen, std::vector<Finding>& findings) {
  const MachineDescription& machine = seen.machine;
  const int threads = seen.workers.cpu + seen.workers.host_only + seen.workers.cuda;
  if (threads > machine.usable_cores) {
    findings.push_back({fmt::format("{} workers share {} cores", threads, machine.usable_cores),
                        "lower or unset STARPU_NCPU, or give the job more cores; each GPU needs one too"});
  }
  if (machine.cpu_quota && *machine.cpu_quota <= machine.usable_cores &&
      2 * machine.usable_cores < machine.hardware_threads) {
    findings.push_back({fmt::format("A cgroup quota allows {} cores of {} hardware threads", *machine.cpu_quota,
                                    machine.hardware_threads),
                        "raise the container's or the job's CPU limit to use more", false});
  } else if (2 * machine.usable_cores < machine.hardware_threads) {
    findings.push_back({fmt::format("This process is bound to {} cores of {} hardware threads", machine.usable_cores,
                                    machine.hardware_threads),
                        "widen the binding (taskset, mpirun --bind-to none, srun -c) to use more", false});
  }
  if (seen.load_average > 0.5 * machine.hardware_threads + 0.5) {
    findings.push_back({fmt::format("The machine is busy: its load is {:.1f}", seen.load_average),
                        "sweep and calibrate when other work has ended", false});
  }
  if (seen.simd == "SSE2" || seen.simd == "EMU128" || seen.simd == "SCALAR") {
    findings.push_back({fmt::format("The kernels use only {}", seen.simd),
                        "if this is a virtual machine, pass the host's processor through to it, for AVX2"});
  }
}

void check_gpus(const Observations& seen, std::vector<Finding>& findings) {
  const auto visible = static_cast<int>(seen.machine.gpus.size());
  if (seen.has_gpu_hardware && !seen.has_cuda) {
    findings.push_back({"There is an NVIDIA GPU, but Ewald was built without CUDA",
                        "install the CUDA Toolkit, put nvcc in PATH, and run scripts/build again"});
  } else if (seen.has_gpu_hardware && visible == 0) {
    findings.push_back(
        {"There is an NVIDIA GPU, but CUDA shows none",
         seen.variables.contains("CUDA_VISIBLE_DEVICES")
             ? "unset or correct CUDA_VISIBLE_DEVICES"
             : "see whether nvidia-smi works; the driver must be as new as the toolkit, and a container needs --gpus"});
  } else if (seen.workers.cuda < visible) {
    findings.push_back({fmt::format("{} of {} GPUs have a worker", seen.workers.cuda, visible),
                        "unset STARPU_NCUDA; beyond eight GPUs, start several MPI ranks", false});
  }
}

void check_links(const std::vector<MachineDescription::Link>& links, std::vector<Finding>& findings) {
  const auto is_gpu = [](const std::string& memory) { return memory.starts_with("gpu"); };
  for (const MachineDescription::Link& link : links) {
    if (is_gpu(link.from) == is_gpu(link.to)) continue;
    double best = 0;  // Between the same host memory and any GPU, in the same direction.
    for (const MachineDescription::Link& other : links) {
      const bool is_alike =
          is_gpu(link.to) ? other.from == link.from && is_gpu(other.to) : other.to == link.to && is_gpu(other.from);
      if (is_alike) best = std::max(best, other.bytes_per_second);
    }
    const bool lags = link.bytes_per_second < min_share_of_best_link * best;
    if (!lags && link.bytes_per_second >= slowest_usual_link) continue;
    findings.push_back(
        {fmt::format("The link from {} to {} gives only {:.1f} GB/s{}", link.from, link.to,
                     1e-9 * link.bytes_per_second,
                     lags ? fmt::format(", so policies will favour a GPU whose link gives {:.1f}", 1e-9 * best) : ""),
         "check the card's PCIe width with 'nvidia-smi -q'; if the machine was busy when this was "
         "measured, 'ewald-tune calibrate --reset' measures again"});
  }
}

void check_variables(const Observations& seen, std::vector<Finding>& findings) {
  const std::pair<const char*, const char*> costly[] = {
      {"STARPU_DISABLE_KERNELS", "no task computes anything"},
      {"STARPU_DISABLE_PINNING", "copies to GPUs are slow"},
      {"STARPU_DISABLE_ASYNCHRONOUS_COPY", "copies do not overlap kernels"},
      {"STARPU_BUS_CALIBRATE", "every start measures the links"},
      {"STARPU_FXT_TRACE", "every run writes a trace"},
      {"STARPU_CALIBRATE", "every run rewrites the stored models"},
      {"CUDA_LAUNCH_BLOCKING", "every kernel is waited for"}};
  for (const auto& [name, effect] : costly) {
    const auto found = seen.variables.find(name);
    if (found == seen.variables.end() || found->second.empty() || found->second == "0") continue;
    findings.push_back({fmt::format("{} is set, so {}", name, effect), fmt::format("unset {}", name)});
  }
}

}  // namespace

std::vector<Finding> diagnose_models(const std::vector<StoredModels>& models) {
  std::vector<Finding> findings;
  for (const StoredModels& stored : models) {
    if (!stored.problem.empty()) {
      findings.push_back({fmt::format("{} is not used: {}", stored.file.string(), stored.problem), recalibration});
    }
    for (const auto& [codelet, factor] : stored.factors) {
      if (factor < max_usual_factor && factor > 1 / max_usual_factor) continue;
      findings.push_back({fmt::format("{} looks poisoned: it has {} take {:g} times its built-in estimate",
                                      stored.file.string(), codelet, factor),
                          recalibration});
      break;
    }
  }
  return findings;
}

std::vector<Finding> diagnose(const Observations& seen) {
  std::vector<Finding> findings = diagnose_models(seen.models);
  check_workers(seen, findings);
  check_gpus(seen, findings);
  check_links(seen.machine.links, findings);
  check_variables(seen, findings);
  for (const std::string& hardware : {seen.machine.processor, seen.machine.gpus.empty() ? "" : seen.machine.gpus[0]}) {
    if (hardware.empty() || std::ranges::count(seen.models, hardware, &StoredModels::hardware) > 0) continue;
    findings.push_back(
        {fmt::format("No models are stored for {}, so each run starts from built-in estimates", hardware),
         "they suffice, and 'ewald-tune calibrate' stores measured ones", false});
  }
  return findings;
}

}  // namespace ewald::tune
