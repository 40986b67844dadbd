#include "runtime/io/cases/file_cache.hpp"

#include <algorithm>

namespace ewald::simulate {
namespace {

constexpr std::size_t remembered_bytes = std::size_t{48} << 20;
constexpr std::size_t files_of_one_case = 6;  // These many are remembered whatever their size.
constexpr std::size_t max_entries = 256;

}  // namespace

std::shared_ptr<FileCache::Content> FileCache::content_of(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found == entries_.end()) {
    entries_.push_front({key, std::make_shared<Content>()});
  } else {
    entries_.splice(entries_.begin(), entries_, found);
  }
  return entries_.front().content;
}

void FileCache::admit(const std::shared_ptr<Content>& content, std::size_t bytes) {
  bytes_read_ += bytes;
  const std::scoped_lock lock(mutex_);
  const auto own = std::ranges::find(entries_, content, &Entry::content);
  if (own != entries_.end()) {
    own->bytes = bytes;
    bytes_ += bytes;
  }
  while (entries_.size() > max_entries || (bytes_ > remembered_bytes && entries_.size() > files_of_one_case)) {
    bytes_ -= entries_.back().bytes;
    entries_.pop_back();
  }
}

}  // namespace ewald::simulate
