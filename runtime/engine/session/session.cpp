#include "runtime/engine/session/session.hpp"

#include <fmt/format.h>
#include <starpu.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstring>
#include <future>
#include <sstream>
#include <string_view>
#include <thread>
#include <vector>

#include "codelets/core/error.hpp"
#include "runtime/engine/placement/link_models.hpp"
#include "runtime/engine/placement/policy_choice.hpp"
#include "runtime/engine/session/device.hpp"
#include "runtime/engine/session/environment.hpp"
#include "runtime/engine/session/topology.hpp"

namespace ewald::detail {
namespace {

std::atomic<bool> running = false;

bool is_set(const char* variable) { return std::getenv(variable) != nullptr && *std::getenv(variable) != '\0'; }

/// StarPU itself aborts on a value that is no number.
std::optional<int> count_from(const char* variable) {
  if (!is_set(variable)) return {};
  const std::string_view text = std::getenv(variable);
  int count = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), count);
  if (failure != std::errc{} || end != text.end() || count < 0) {
    throw InputError(fmt::format("{} is '{}', but must be a whole number", variable, text));
  }
  return count;
}

/// The GPUs that workers may take, in their order.
std::vector<int> offered_devices(int visible_gpus) {
  std::vector<int> devices;
  if (!is_set("STARPU_WORKERS_CUDAID") || visible_gpus == 0) {
    for (int device = 0; device < visible_gpus; ++device) devices.push_back(device);
    return devices;
  }
  const std::string listed = std::getenv("STARPU_WORKERS_CUDAID");
  std::string spaced = listed;
  std::ranges::replace(spaced, ',', ' ');
  std::istringstream numbers(spaced);
  for (int device = 0; numbers >> device;) devices.push_back(device);
  const auto is_unfit = [&](int device) {
    return device < 0 || device >= visible_gpus || std::ranges::count(devices, device) > 1;
  };
  if (!numbers.eof() || std::ranges::any_of(devices, is_unfit)) {
    throw InputError(fmt::format("STARPU_WORKERS_CUDAID is '{}', but must list GPUs from 0 to {}, each once", listed,
                                 visible_gpus - 1));
  }
  return devices;
}

/// StarPU has tables by device number, and hangs past their end.
void require_low_numbers(const std::vector<int>& devices) {
  for (const int device : devices) {
    if (device < STARPU_MAXCUDADEVS) continue;
    throw InputError(
        fmt::format("GPU {} was asked for, but a process can use only the first {} that it sees; choose those with "
                    "CUDA_VISIBLE_DEVICES, or with Slurm's --gpus-per-task",
                    device, STARPU_MAXCUDADEVS));
  }
}

Workers choose_workers(const EngineOptions& options, const Topology& topology, int offered_gpus) {
  std::optional<int> cpus = options.cpus ? options.cpus : count_from("STARPU_NCPU");
  if (!cpus) cpus = count_from("STARPU_NCPUS");
  const int max_gpus = std::min(offered_gpus, STARPU_MAXCUDADEVS);
  const int gpus = options.gpus ? *options.gpus : std::min(count_from("STARPU_NCUDA").value_or(max_gpus), max_gpus);
  if (gpus < 0 || gpus > max_gpus) {
    const char* const reason = !built_with_cuda          ? " (it was built without CUDA)"
                               : offered_gpus > max_gpus ? " in one process; mpirun can start several"
                                                         : "";
    throw InputError(fmt::format("{} GPUs were asked for, but Ewald can use {} here{}", gpus, max_gpus, reason));
  }
  if (cpus && (*cpus < 0 || *cpus > STARPU_MAXCPUS)) {
    throw InputError(fmt::format("{} CPU workers were asked for; the range is 0 to {}", *cpus, STARPU_MAXCPUS));
  }
  if (cpus == 0 && gpus == 0) throw InputError("no CPU workers were asked for, and there is no GPU worker either");
  const int reserved = count_from("STARPU_RESERVE_NCPU").value_or(count_from("STARPU_MAIN_THREAD_BIND") > 0 ? 1 : 0);
  const int free_cores =
      std::clamp(topology.cores - gpus - reserved, 1, STARPU_MAXCPUS);  // A GPU's driver takes a core.
  return {.cpu = cpus.value_or(free_cores), .cuda = gpus, .host_only = cpus == 0 ? free_cores : 0};
}

starpu_sched_policy& choose_policy(const EngineOptions& options, const Workers& workers) {
  if (!options.sched.empty()) return policy_named(options.sched);
  if (is_set("STARPU_SCHED")) return policy_named(std::getenv("STARPU_SCHED"));
  return policy_named(workers.cuda > 0 ? "ewald" : "lws");
}

void check_variables() {
  for (const char* const variable : {"STARPU_LIMIT_CPU_MEM", "STARPU_LIMIT_CUDA_MEM", "STARPU_CUDA_PIPELINE",
                                     "STARPU_NWORKER_PER_CUDA", "STARPU_USE_NUMA", "STARPU_WORKERS_NOBIND",
                                     "STARPU_FXT_TRACE", "STARPU_PREFETCH", "STARPU_BUS_CALIBRATE", "STARPU_SILENT"}) {
    count_from(variable);
  }
}

/// StarPU aborts if the system refuses it a thread.
void try_threads(int count) {
  std::promise<void> end;
  const std::shared_future<void> ended = end.get_future();
  std::vector<std::jthread> threads;
  try {
    while (std::ssize(threads) < count) threads.emplace_back([&ended] { ended.wait(); });
    end.set_value();
  } catch (const std::exception&) {
    end.set_value();
    throw std::runtime_error(fmt::format(
        "the limits on memory or processes allow only {} of {} threads; ask for fewer workers", threads.size(), count));
  }
}

void place_workers(const Topology& topology, int threads, starpu_conf& conf, ScopedEnvironment& environment) {
  if (is_set("STARPU_WORKERS_CPUID") || is_set("STARPU_WORKERS_COREID") || topology.threads.empty()) return;
  conf.use_explicit_workers_bindid = 1;
  for (std::size_t i = 0; i < STARPU_NMAXWORKERS; ++i) {
    conf.workers_bindid[i] = topology.threads[i % topology.threads.size()];
  }
  // Processes that each use part of a machine would all bind to its first cores.
  const bool fills_machine = threads >= topology.cores && threads <= static_cast<int>(topology.threads.size());
  if (topology.confined || !fills_machine) environment.set_default("STARPU_WORKERS_NOBIND", "1");
}

}  // namespace

Session::Session(const EngineOptions& options) {
  if (running.exchange(true)) throw std::logic_error("a process can have only one ewald::Engine at a time");
  try {
    start(options);
  } catch (...) {
    running = false;
    throw;
  }
}

void Session::start(const EngineOptions& options) {
  check_variables();
  ScopedEnvironment environment;
  environment.set_default("HWLOC_PLUGINS_BLACKLIST", "hwloc_gl,hwloc_opencl");  // They look for displays and devices.
  const WidenedAffinity affinity;
  const Topology topology = find_topology();
  const int visible_gpus = device_count();
  std::vector<int> devices = offered_devices(visible_gpus);
  workers_ = choose_workers(options, topology, static_cast<int>(devices.size()));
  devices.resize(workers_.cuda);
  require_low_numbers(devices);
  starpu_sched_policy& policy = choose_policy(options, workers_);
  calibrate_ = count_from("STARPU_CALIBRATE").value_or(0);

  for (const char* const settled : {"STARPU_NCPU", "STARPU_NCPUS", "STARPU_NCUDA", "STARPU_RESERVE_NCPU",
                                    "STARPU_SCHED", "STARPU_SCHED_LIB", "STARPU_CALIBRATE", "STARPU_WORKERS_CUDAID"}) {
    environment.set(settled, {});  // A variable would beat starpu_conf.
  }
  environment.set_default("STARPU_SILENT", "1");
  // StarPU starts no new copies while a GPU's pipeline is full.
  environment.set_default("STARPU_CUDA_PIPELINE", "4");
  // The blocks from which StarPU takes small buffers can hold 128 MiB that no large one gets.
  if (count_from("STARPU_LIMIT_CUDA_MEM").value_or(1024) < 1024) environment.set_default("STARPU_SUBALLOCATOR", "0");
  // StarPU's own policies let two full GPUs wait for each other's prefetches.
  if (is_set("STARPU_LIMIT_CUDA_MEM") && workers_.cuda > 1 && policy.policy_name != std::string_view("ewald")) {
    environment.set_default("STARPU_PREFETCH", "0");
  }
  try {  // Another process measures, so a GPU that serves one at a time must still be free.
    environment.set("STARPU_PERF_MODEL_DIR", prepare_link_models(topology, visible_gpus).string());
  } catch (const std::runtime_error&) {
    open_devices(devices);  // It names a GPU that is the cause.
    throw;
  }
  open_devices(devices);
  for (const int device : devices) gpus_.push_back(describe_device(device));

  starpu_conf conf{};
  starpu_conf_init(&conf);
  starpu_conf_noworker(&conf);
  conf.ncpus = workers_.cpu + workers_.host_only;
  conf.ncuda = workers_.cuda;
  conf.use_explicit_workers_cuda_gpuid = devices.empty() ? 0 : 1;
  std::ranges::copy(devices, conf.workers_cuda_gpuid);
  conf.reserve_ncpus = 0;
  conf.catch_signals = 0;
  conf.sched_policy = &policy;
  place_workers(topology, conf.ncpus + conf.ncuda, conf, environment);
  try_threads(conf.ncpus + conf.ncuda + 1);  // One more leaves room for its other needs.
  if (const int failure = starpu_init(&conf); failure != 0) {
    throw std::runtime_error(fmt::format("StarPU could not start: {}", std::strerror(-failure)));
  }

  (workers_.cpu > 0 ? workers_.cpu : workers_.host_only) = static_cast<int>(starpu_cpu_worker_get_count());
  workers_.cuda = static_cast<int>(starpu_cuda_worker_get_count());
  policy_ = starpu_sched_get_sched_policy()->policy_name;
  if (count_from("STARPU_WORKERS_NOBIND").value_or(0) > 0) return;
  for (int gpu = 0; gpu < workers_.cuda; ++gpu) {
    const int place = starpu_worker_get_bindid(starpu_worker_get_by_type(STARPU_CUDA_WORKER, gpu));
    if (place >= 0 && place < topology.machine_threads) gpu_threads_.push_back(starpu_get_pu_os_index(place));
  }
}

Session::~Session() {
  starpu_shutdown();
  running = false;
}

bool Session::policy_predicts() const { return predicts_times(policy_); }

}  // namespace ewald::detail
