#include "runtime/io/abandoned_drafts.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <limits>

namespace ewald {
namespace {

namespace fs = std::filesystem;

/// On a byte that no file has, since SMB would keep the writer's other descriptors from locked ones.
struct flock writers_lock() {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = std::numeric_limits<off_t>::max() / 2, .l_len = 1};
}

/// False also where the file system has no locks.
bool has_no_writer(const fs::path& draft) {
  const int descriptor = open(draft.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return false;
  struct flock lock = writers_lock();
  const bool is_free = fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
  close(descriptor);
  return is_free;
}

}  // namespace

bool mark_as_in_use(int descriptor) {
  struct flock lock = writers_lock();
  return fcntl(descriptor, F_OFD_SETLK, &lock) == 0 || (errno != EAGAIN && errno != EACCES);
}

void remove_abandoned_drafts(const fs::path& folder, fs::file_time_type start) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(".ewald-") || !name.ends_with(".part")) continue;
    if (entry.last_write_time(ignored) < start && has_no_writer(entry.path())) fs::remove(entry.path(), ignored);
  }
}

}  // namespace ewald
