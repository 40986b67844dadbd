#pragma once

#include <filesystem>

namespace ewald {

/// Keeps other jobs from writing the same output, by a locked file beside it. Where that file cannot be made or locked,
/// it does nothing.
class OutputClaim {
 public:
  /// Throws InputError if a live job has claimed this file.
  explicit OutputClaim(const std::filesystem::path& destination);
  ~OutputClaim();
  OutputClaim(const OutputClaim&) = delete;
  OutputClaim& operator=(const OutputClaim&) = delete;

 private:
  std::filesystem::path lock_;
  int descriptor_ = -1;
};

}  // namespace ewald
