#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "drivers/tune/process.hpp"

namespace ewald::tune {

/// Changes whenever the file is written or replaced. Empty if it is no regular file.
std::string stamp_of(const std::filesystem::path& file);

/// The files that a command's words name, and those directly in the folders that they name, as they are now. Comparing
/// two of these finds any driver's outputs without knowing its options.
class WatchedFiles {
 public:
  explicit WatchedFiles(const Words& command);

  Words files() const;
  /// The files that are new or have changed.
  Words written_since(const WatchedFiles& before) const;
  /// Changes with any file but those that `ignores` picks.
  std::uint64_t fingerprint(const std::function<bool(const std::filesystem::path&)>& ignores) const;

 private:
  void add(const std::filesystem::path& file);

  std::map<std::string, std::string> stamps_;
};

}  // namespace ewald::tune
