#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "runtime/io/output_file.hpp"

namespace ewald {

/// ext4 flushes a file to disk at the first close after it was truncated, which takes longer than writing it. Call this
/// right after opening a draft: it spends that close while the file is empty. The older output stays as safe, since
/// ext4 also flushes a file that is renamed over another.
inline void leave_writeback_to_system(const OutputFile& file) {
  if (file.destination().empty()) return;
  if (const int descriptor = open(file.draft().c_str(), O_WRONLY | O_CLOEXEC); descriptor >= 0) close(descriptor);
}

}  // namespace ewald
