#pragma once

#include <filesystem>
#include <string>

#include "runtime/io/output_claim.hpp"

namespace ewald::io {

/// A file of JSON lines that others may read while it grows. Each line starts with `{"ewald":1,`.
class LineLog {
 public:
  /// Replaces only such a file. Throws InputError, also if another job is writing it.
  explicit LineLog(const std::filesystem::path& path);
  ~LineLog();
  LineLog(const LineLog&) = delete;
  LineLog& operator=(const LineLog&) = delete;

  /// Adds one object with these members, whole or not at all. Throws std::runtime_error.
  void add(const std::string& members);

 private:
  std::filesystem::path path_;
  OutputClaim claim_;
  int descriptor_ = -1;
  long size_ = 0;
};

}  // namespace ewald::io
