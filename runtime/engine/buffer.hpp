#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>

namespace ewald {
namespace detail {
class Handle;
}

/// Data that tasks use, wherever its valid copies are. Copies of a Buffer name the same data, which is freed after the
/// last copy is gone and its last task has run. Tasks may only read a Buffer<const T>. An empty Buffer costs nothing
/// and reaches a codelet as an empty view, which is how an optional argument is left out.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::shared_ptr<detail::Handle> handle, std::size_t size) : handle_(std::move(handle)), size_(size) {}
  template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
  Buffer(const Buffer<U>& writable) : handle_(writable.handle()), size_(writable.size()) {}

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const std::shared_ptr<detail::Handle>& handle() const { return handle_; }

 private:
  std::shared_ptr<detail::Handle> handle_;
  std::size_t size_ = 0;
};

}  // namespace ewald
