#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>

namespace ewald {

/// Host memory from Engine::array, pinned while the engine has GPUs. Copies and slices share it, and the last one
/// returns it for reuse. It stays valid after the engine is gone.
template <class T>
class Array {
 public:
  using value_type = T;
  using const_iterator = const T*;

  Array() = default;
  Array(std::shared_ptr<void> owner, T* data, std::size_t size) : owner_(std::move(owner)), data_(data), size_(size) {}

  T* data() const { return data_; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](std::size_t i) const { return data_[i]; }
  std::span<T> span() const { return {data_, size_}; }
  const std::shared_ptr<void>& owner() const { return owner_; }

  Array slice(std::size_t first, std::size_t count) const {
    if (first > size_ || count > size_ - first) throw std::out_of_range("a slice ends past its array");
    return {owner_, data_ + first, count};
  }

 private:
  std::shared_ptr<void> owner_;
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace ewald
