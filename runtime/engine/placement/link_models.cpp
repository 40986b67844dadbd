#include "runtime/engine/placement/link_models.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <starpu.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "runtime/engine/placement/model_folder.hpp"
#include "runtime/engine/session/environment.hpp"

namespace ewald::detail {
namespace {

namespace fs = std::filesystem;

/// StarPU installs its tools beside its library.
fs::path calibration_tool() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&starpu_init), &library) != 0) {
    fs::path tool = fs::path(library.dli_fname).parent_path() / "../bin/starpu_calibrate_bus";
    if (access(tool.c_str(), X_OK) == 0) return tool;
  }
  return "starpu_calibrate_bus";
}

enum class Measurement { made, no_tool, failed };

Measurement measure_into(const fs::path& folder) {
  ScopedEnvironment environment;
  // If it finds older files in its default folder, StarPU writes there instead.
  for (const char* const variable : {"STARPU_PERF_MODEL_DIR", "STARPU_HOME", "XDG_CACHE_HOME"}) {
    environment.set(variable, folder.string());
  }
  environment.set("STARPU_SCHED", "eager");
  environment.set("STARPU_FXT_TRACE", {});
  environment.set("STARPU_NCPU", "1");
  environment.set("STARPU_NCUDA", "0");  // The links of every visible GPU are measured all the same.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  std::string tool = calibration_tool().string();
  const std::array<char*, 2> arguments{tool.data(), nullptr};
  pid_t child = 0;
  const int failure = posix_spawnp(&child, tool.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return Measurement::no_tool;
  int status = 0;  // It stays so in a host program that ignores its children.
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0 ? Measurement::made : Measurement::failed;
}

/// As StarPU names this machine's files.
std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  if (const char* const alias = std::getenv("STARPU_HOSTNAME"); alias != nullptr && *alias != '\0') return alias;
  return std::string(name.data()).substr(0, std::string_view(name.data()).find('.'));
}

std::string content_of(const fs::path& file) {
  std::ostringstream content;
  content << std::ifstream(file).rdbuf();
  return content.str();
}

/// Other work only slows a measurement, so each entry of a table keeps the better of the two.
void keep_better(const fs::path& newer, const fs::path& older, bool is_more_better) {
  std::istringstream new_lines(content_of(newer)), old_lines(content_of(older));
  std::string merged;
  for (std::string line, old_line; std::getline(new_lines, line) && std::getline(old_lines, old_line);) {
    std::istringstream words(line), old_words(old_line);
    std::vector<std::string> row;
    for (std::string word, old_word; !line.starts_with('#') && words >> word && old_words >> old_word;) {
      const double gain = std::strtod(old_word.c_str(), nullptr) - std::strtod(word.c_str(), nullptr);
      row.push_back((is_more_better ? gain > 0 : gain < 0) ? old_word : word);
    }
    merged += fmt::format("{}\n", row.empty() ? line : fmt::format("{}", fmt::join(row, "\t")));
  }
  std::ofstream(newer) << merged;
}

class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  ~FolderLock() { close(descriptor_); }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

class LinkModels {
 public:
  LinkModels(fs::path folder, std::string shape, int gpus)
      : folder_(std::move(folder)), shape_(std::move(shape)), gpus_(gpus) {}

  /// Returns false if the folder cannot be written, or is full.
  bool prepare() const {
    if (is_sealed() && !is_due()) return true;
    std::error_code failure;
    fs::create_directories(folder_ / "bus", failure);
    if (access((folder_ / "bus").c_str(), W_OK | X_OK) != 0) return is_sealed();
    const FolderLock lock(folder_);
    if (!is_sealed()) return measure(0);
    if (is_due() && !measure(measurements())) fs::last_write_time(file(".seal"), Clock::now(), failure);
    return true;
  }

 private:
  using Clock = fs::file_time_type::clock;
  static constexpr std::array kinds{".affinity", ".bandwidth", ".config", ".latency"};

  fs::path file(const char* kind) const { return folder_ / "bus" / (host_ + kind); }

  std::string seal() const {
    std::uint32_t sum = 0;
    for (const char* const kind : kinds) sum = starpu_hash_crc32c_string((content_of(file(kind)) + kind).c_str(), sum);
    return fmt::format("ewald-links 1 {} {:08x}\n", shape_, sum);
  }

  bool is_sealed() const { return content_of(file(".seal")) == seal(); }

  int measurements() const { return std::max(1, std::atoi(content_of(file(".count")).c_str())); }

  /// The machine may have been busy. So it is measured again after 1, 4, 16 days and so on.
  bool is_due() const {
    std::error_code failure;
    const std::chrono::duration<double, std::chrono::days::period> age =
        Clock::now() - fs::last_write_time(file(".seal"), failure);
    return gpus_ > 0 && !failure && age.count() > std::pow(4, measurements() - 1);
  }

  bool measure(int earlier) const {
    if (gpus_ > 1) {
      fmt::print(stderr, "{}: measuring the links between {} GPUs, which may take a minute; they are kept in {}\n",
                 program_invocation_short_name, std::min(gpus_, STARPU_MAXCUDADEVS), folder_.string());
    }
    const fs::path draft = folder_ / fmt::format("measuring.{}.{}", host_, getpid());
    Measurement outcome = measure_into(draft);
    std::error_code failure;
    if (outcome == Measurement::made && earlier > 0) {
      keep_better(draft / "bus" / (host_ + ".bandwidth"), file(".bandwidth"), true);
      keep_better(draft / "bus" / (host_ + ".latency"), file(".latency"), false);
    }
    for (const char* const kind : kinds) {
      // StarPU does not notice a full disk.
      if (outcome == Measurement::made && !content_of(draft / "bus" / (host_ + kind)).ends_with('\n')) {
        outcome = Measurement::failed;
      }
    }
    if (outcome == Measurement::made) {
      for (const fs::directory_entry& made : fs::directory_iterator(draft / "bus")) {
        fs::rename(made.path(), folder_ / "bus" / made.path().filename(), failure);
      }
      std::ofstream(file(".count")) << earlier + 1 << '\n';
      std::ofstream(file(".seal")) << seal();
    }
    fs::remove_all(draft, failure);
    return outcome != Measurement::failed;  // Without the tool, StarPU measures by itself.
  }

  fs::path folder_;
  std::string shape_;
  int gpus_;
  std::string host_ = host_name();
};

}  // namespace

fs::path prepare_link_models(const Topology& topology, int visible_gpus) {
  const bool numa = starpu_getenv_number_default("STARPU_USE_NUMA", 0) != 0;
  const std::string shape = fmt::format("starpu{}.{}.{}-{}threads-{}{}-{}gpus", STARPU_MAJOR_VERSION,
                                        STARPU_MINOR_VERSION, STARPU_RELEASE_VERSION, topology.machine_threads,
                                        topology.numa_nodes, numa ? "memories" : "numa", visible_gpus);
  const char* const chosen = std::getenv("STARPU_PERF_MODEL_DIR");
  if (chosen != nullptr && *chosen != '\0' && LinkModels(fs::absolute(chosen), shape, visible_gpus).prepare())
    return chosen;
  std::vector<fs::path> roots = temporary_models_roots();
  roots.insert(roots.begin(), models_root());
  for (const fs::path& root : roots) {
    fs::path own = root / (host_name() + '-' + shape);
    if (is_usable_for_models(root) && LinkModels(own, shape, visible_gpus).prepare()) return own;
  }
  throw std::runtime_error(roots[0].string() +
                           ": StarPU could not measure this machine's links; is the disk full, or a visible GPU full "
                           "or taken? CUDA_VISIBLE_DEVICES leaves one out");
}

}  // namespace ewald::detail
