#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

namespace ewald::io {

/// Room on a disk that goes with this object or with the process. Several threads may write and read at once.
class NamelessFile {
 public:
  /// Throws std::runtime_error.
  explicit NamelessFile(const std::filesystem::path& folder) {
    constexpr std::string_view suffix = ".part";  // As a draft's, so that a later run removes what a crash leaves.
    std::string name = (folder / ".ewald-XXXXXX").concat(suffix);
    descriptor_ = mkostemps(name.data(), suffix.size(), O_CLOEXEC);
    if (descriptor_ < 0) throw std::runtime_error("cannot make a temporary file in " + folder.string());
    unlink(name.c_str());
  }
  ~NamelessFile() { close(descriptor_); }
  NamelessFile(const NamelessFile&) = delete;
  NamelessFile& operator=(const NamelessFile&) = delete;

  int descriptor() const { return descriptor_; }
  /// These return whether they did it all.
  bool write(std::uint64_t offset, const void* bytes, std::size_t size) const {
    return std::cmp_equal(pwrite(descriptor_, bytes, size, static_cast<off_t>(offset)), size);
  }
  bool read(std::uint64_t offset, void* bytes, std::size_t size) const {
    return std::cmp_equal(pread(descriptor_, bytes, size, static_cast<off_t>(offset)), size);
  }

 private:
  int descriptor_;
};

}  // namespace ewald::io
