#pragma once

#include <fcntl.h>
#include <unistd.h>

#include "runtime/io/output_file.hpp"

namespace ewald {

/// Call it once a draft has been opened and truncated. At the next close of such a file, ext4 waits for its disk to
/// take all the content, which lasts longer than writing it did. So this is that close. An older file stays as safe,
/// since ext4 does the same for a file that is renamed over another.
inline void leave_writeback_to_system(const OutputFile& file) {
  if (file.destination().empty()) return;
  if (const int descriptor = open(file.draft().c_str(), O_WRONLY | O_CLOEXEC); descriptor >= 0) close(descriptor);
}

}  // namespace ewald
