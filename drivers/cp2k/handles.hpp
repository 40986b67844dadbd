#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <map>
#include <utility>

#include "codelets/core/error.hpp"

namespace ewald::cp2k {

/// Objects behind opaque handles. A handle is a number that is never used again, not an address, so a stale one
/// cannot name a newer object.
template <class T>
class Handles {
 public:
  /// The tag sets these handles apart from other kinds, and from every address that a process can have.
  Handles(const char* kind, std::uint16_t tag) : kind_(kind), first_(std::uintptr_t{tag} << 48), next_(first_) {}

  void* add(T object) {
    objects_.emplace(next_, std::move(object));
    return reinterpret_cast<void*>(next_++);
  }

  T& at(const void* handle) {
    const auto number = reinterpret_cast<std::uintptr_t>(handle);
    if (const auto found = objects_.find(number); found != objects_.end()) return found->second;
    const bool was_ours = number >= first_ && number < next_;
    throw InputError(fmt::format("the {} {} {}", kind_, handle, was_ours ? "has been freed" : "was not made by Ewald"));
  }

  /// Takes null.
  void remove(const void* handle) {
    if (handle == nullptr) return;
    at(handle);
    objects_.erase(reinterpret_cast<std::uintptr_t>(handle));
  }
  void clear() { objects_.clear(); }

 private:
  const char* kind_;
  std::uintptr_t first_;
  std::uintptr_t next_;
  std::map<std::uintptr_t, T> objects_;
};

}  // namespace ewald::cp2k
