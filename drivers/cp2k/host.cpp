#include "drivers/cp2k/host.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <cstdio>
#include <utility>

#include "codelets/core/error.hpp"

namespace ewald::cp2k {

std::string host_release() {
  const auto ask = reinterpret_cast<void (*)(char*, int)>(dlsym(RTLD_DEFAULT, "cp2k_get_version"));
  if (ask == nullptr) return {};
  std::array<char, 256> text{};
  ask(text.data(), text.size() - 1);
  const std::string version = text.data(), prefix = "CP2K version ";
  return version.starts_with(prefix) ? version.substr(prefix.size()) : version;
}

void require_known_release(const std::string& release) {
  constexpr std::pair first{2024, 2}, last{2026, 2};
  std::pair own{0, 0};
  std::sscanf(release.c_str(), "%4d.%2d", &own.first, &own.second);
  if (release.empty() || (own >= first && own <= last)) return;
  throw InputError(
      fmt::format("this is CP2K {}, but Ewald has the grid interface of {}.{} to {}.{}; if you know that it is the "
                  "same, set EWALD_CP2K_ANY_RELEASE=1, and try &GRID VALIDATE",
                  release, first.first, first.second, last.first, last.second));
}

bool host_wants_validation() {
  struct Config {
    int backend;
    bool validates, applies_cutoff;
  };
  const auto ask = reinterpret_cast<Config (*)()>(dlsym(RTLD_DEFAULT, "grid_library_get_config"));
  return ask != nullptr && ask().validates;
}

}  // namespace ewald::cp2k
