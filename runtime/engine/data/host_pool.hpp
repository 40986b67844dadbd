#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

namespace ewald::detail {

/// Rounds up to one of eight sizes per octave, since freed memory is reused only for its own size.
std::size_t capacity_for(std::size_t bytes);

/// Reusable host memory. Pinning costs twenty copies of a block, and fresh pages cost several.
class HostPool {
 public:
  explicit HostPool(bool pinned) : pinned_(pinned) {}
  ~HostPool();
  HostPool(const HostPool&) = delete;
  HostPool& operator=(const HostPool&) = delete;

  /// `capacity` comes from capacity_for. Returns null if memory has run out.
  void* acquire(std::size_t capacity);
  void release(void* block, std::size_t capacity);

  /// For when the engine stops. Blocks in use stay valid.
  void retire();

 private:
  struct Mapping {
    void* start = nullptr;
    std::size_t bytes;
    bool pinned;
  };
  struct Block {
    void* start;
    std::size_t capacity;
  };

  void* acquire_small(std::size_t capacity);
  void* acquire_large(std::size_t capacity, std::unique_lock<std::mutex>& lock);
  static Mapping map(std::size_t bytes, bool pins);
  void* keep(const Mapping& mapping);
  void unmap(const Block& block);
  void trim_all();
  void trim_stale();

  std::mutex mutex_;
  bool pinned_;
  std::map<void*, Mapping> mappings_;
  std::map<std::size_t, std::vector<void*>> spare_small_;
  Block slab_{nullptr, 0};                       // What is left of the mapping that small blocks are cut from.
  std::deque<Block> spare_large_;                // Oldest first.
  std::array<std::size_t, 64> recent_reuses_{};  // For the latest large requests, the size, or 0 if no spare had it.
  std::size_t requests_ = 0;
};

}  // namespace ewald::detail
