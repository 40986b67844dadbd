#include "runtime/engine/placement/model_folder.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <stdexcept>
#include <string>

namespace ewald::detail {

namespace fs = std::filesystem;

bool is_usable_for_models(const fs::path& folder) {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() && access(folder.c_str(), W_OK | X_OK) == 0;
}

std::vector<fs::path> temporary_models_roots() {
  std::vector<fs::path> roots;
  std::error_code ignored;
  for (const fs::path& base : {fs::temp_directory_path(ignored), fs::path("/dev/shm")}) {
    if (!base.empty()) roots.push_back(fs::absolute(base) / fmt::format("ewald-models-{}", geteuid()));
  }
  return roots;
}

fs::path models_root() {
  const auto variable = [](const char* name) {
    return fs::path(std::getenv(name) != nullptr ? std::getenv(name) : "");
  };
  for (const auto& [base, below] : std::array<std::pair<fs::path, std::string>, 4>{{
           {variable("EWALD_CACHE"), "models"},
           {variable("STARPU_HOME"), ".starpu/ewald"},
           {variable("XDG_CACHE_HOME"), "ewald/models"},
           {variable("HOME"), ".cache/ewald/models"},
       }}) {
    if (!base.empty() && is_usable_for_models(base / below)) return fs::absolute(base / below);
  }
  for (const fs::path& root : temporary_models_roots()) {
    if (is_usable_for_models(root)) return root;
  }
  throw std::runtime_error("no folder for StarPU's models can be written; name one in EWALD_CACHE");
}

}  // namespace ewald::detail
