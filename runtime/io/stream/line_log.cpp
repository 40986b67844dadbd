#include "runtime/io/stream/line_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "codelets/core/error.hpp"

namespace ewald::io {
namespace {

constexpr std::string_view line_start = R"({"ewald":1,)";

}  // namespace

LineLog::LineLog(const std::filesystem::path& path) : path_(path), claim_(std::filesystem::absolute(path)) {
  std::string start(line_start.size(), '\0');
  std::error_code missing;
  if (std::ifstream older; std::filesystem::is_regular_file(path, missing)) {
    older.open(path, std::ios::binary);
    if (older.read(start.data(), std::ssize(start)).gcount() > 0 && start != line_start)
      throw InputError(path.string() + ": Ewald did not write this file; name another folder");
  }
  descriptor_ = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666);
  if (descriptor_ < 0) throw InputError(fmt::format("{}: cannot be written: {}", path.string(), std::strerror(errno)));
}

LineLog::~LineLog() { close(descriptor_); }

void LineLog::add(const std::string& members) {
  const std::string line = fmt::format("{}{}}}\n", line_start, members);
  const ssize_t written = write(descriptor_, line.data(), line.size());
  if (written == std::ssize(line)) {
    size_ += written;
    return;
  }
  const bool was_cut = written > 0 && ftruncate(descriptor_, size_) == 0;
  throw std::runtime_error(
      fmt::format("{}: writing failed: {}", path_.string(), std::strerror(was_cut ? ENOSPC : errno)));
}

}  // namespace ewald::io
