#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string>

namespace ewald::simulate {

/// Remembers what was read from the files that were used last. Thread-safe.
class FileCache {
 public:
  /// `read` returns the content, and sets its argument to roughly the bytes that it holds. A key always has one type.
  template <class T>
  std::shared_ptr<const T> get(const std::string& key, const std::function<T(std::size_t&)>& read) {
    const std::shared_ptr<Content> content = content_of(key);
    const std::scoped_lock lock(content->reading);
    if (!content->value) {
      std::size_t bytes = 0;
      content->value = std::make_shared<const T>(read(bytes));
      admit(content, bytes);
    }
    return std::static_pointer_cast<const T>(content->value);
  }

  /// Counts evicted files too.
  std::size_t bytes_read() const { return bytes_read_; }

 private:
  struct Content {
    std::mutex reading;  // Whoever wants a file that is being read waits for it.
    std::shared_ptr<const void> value;
  };
  struct Entry {
    std::string key;
    std::shared_ptr<Content> content;
    std::size_t bytes = 0;
  };

  std::shared_ptr<Content> content_of(const std::string& key);
  /// Counts a file that was just read, and forgets the oldest ones if there are too many.
  void admit(const std::shared_ptr<Content>& content, std::size_t bytes);

  std::mutex mutex_;
  std::list<Entry> entries_;  // The most recently used first.
  std::size_t bytes_ = 0;
  std::atomic<std::size_t> bytes_read_ = 0;
};

}  // namespace ewald::simulate
