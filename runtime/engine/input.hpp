#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>

#include "runtime/engine/engine.hpp"

namespace ewald {

/// A named input that persists between calls. Each version is copied to a device at most once, may have any size, and
/// stays intact for the tasks that were submitted with it, so a setter never waits. One thread sets it at a time.
template <class T>
class Input {
 public:
  Input(Engine& engine, std::string name) : engine_(&engine), name_(std::move(name)) {}

  /// Copies the values, unless they have the bytes of the present version. Returns whether anything changed.
  bool set(std::span<const T> values) {
    if (values.size() == array_.size() &&
        (values.empty() || std::memcmp(values.data(), array_.data(), values.size_bytes()) == 0)) {
      return false;
    }
    Array<T> copy = engine_->array<T>(values.size());
    if (!values.empty()) std::memcpy(static_cast<void*>(copy.data()), values.data(), values.size_bytes());
    adopt(std::move(copy));
    return true;
  }

  /// Makes the array a new version, without copying or comparing. The caller must not write to it afterwards.
  void adopt(Array<T> array) {
    buffer_ = engine_->constant(array, name_);
    array_ = std::move(array);
    ++version_;
  }

  const Buffer<const T>& buffer() const { return buffer_; }
  std::span<const T> values() const { return array_.span(); }
  /// Rises with every change, so that what is derived from an input knows when it is stale.
  std::uint64_t version() const { return version_; }

 private:
  Engine* engine_;
  std::string name_;
  Array<T> array_;
  Buffer<const T> buffer_;
  std::uint64_t version_ = 0;
};

}  // namespace ewald
