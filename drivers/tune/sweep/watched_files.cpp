#include "drivers/tune/sweep/watched_files.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include "runtime/io/digests.hpp"

namespace ewald::tune {

namespace fs = std::filesystem;

std::string stamp_of(const fs::path& file) {
  struct stat status {};
  if (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

WatchedFiles::WatchedFiles(const Words& command) {
  for (const std::string& word : command) {
    // An option may hold its value, as in --csv=FILE and -oFILE.
    const std::size_t start = word.starts_with("--") ? word.find('=') + 1 : word.starts_with('-') ? 2 : 0;
    const fs::path path = word.substr(std::min(start, word.size()));
    add(path);
    std::error_code no_folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(path, no_folder)) add(entry.path());
  }
}

void WatchedFiles::add(const fs::path& file) {
  const std::string stamp = stamp_of(file);
  if (stamp.empty() || file.filename().string().starts_with(".ewald-") || file.string().starts_with("/dev/std")) return;
  stamps_[fs::absolute(file).lexically_normal()] = stamp;
}

Words WatchedFiles::files() const { return written_since(WatchedFiles(Words{})); }

Words WatchedFiles::written_since(const WatchedFiles& before) const {
  Words written;
  for (const auto& [file, stamp] : stamps_) {
    const auto earlier = before.stamps_.find(file);
    if (earlier == before.stamps_.end() || earlier->second != stamp) written.push_back(file);
  }
  return written;
}

std::uint64_t WatchedFiles::fingerprint(const std::function<bool(const fs::path&)>& ignores) const {
  std::uint64_t sum = 0;
  for (const auto& [file, stamp] : stamps_) sum += ignores(file) ? 0 : hash_of(file + stamp);
  return sum;
}

}  // namespace ewald::tune
