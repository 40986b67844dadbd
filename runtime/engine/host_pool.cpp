#include "runtime/engine/host_pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "runtime/engine/device.hpp"

namespace ewald::detail {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t largest_small_block = std::size_t{256} << 10;
constexpr std::size_t slab_bytes = std::size_t{2} << 20;
constexpr std::size_t spare_allowance = std::size_t{96} << 20;

}  // namespace

std::size_t capacity_for(std::size_t bytes) {
  const std::size_t step = std::max(alignment, std::bit_floor(bytes) / 8);
  return (bytes + step - 1) / step * step;
}

HostPool::~HostPool() {
  retire();
  for (const auto& [start, mapping] : mappings_) munmap(start, mapping.bytes);
}

void* HostPool::acquire(std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  return capacity <= largest_small_block ? acquire_small(capacity) : acquire_large(capacity);
}

void HostPool::release(void* block, std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  if (capacity <= largest_small_block) {
    spare_small_[capacity].push_back(block);
  } else {
    spare_large_.push_back({block, capacity});
    spare_large_bytes_ += capacity;
  }
}

void HostPool::retire() {
  const std::lock_guard lock(mutex_);
  trim_to(0);
  pinned_ = false;
  for (auto& [start, mapping] : mappings_) {
    if (mapping.pinned) unpin(start);
    mapping.pinned = false;
  }
}

void* HostPool::acquire_small(std::size_t capacity) {
  if (std::vector<void*>& spare = spare_small_[capacity]; !spare.empty()) {
    void* const block = spare.back();
    spare.pop_back();
    return block;
  }
  if (slab_.capacity < capacity) {
    void* const slab = map(slab_bytes);
    if (slab == nullptr) return nullptr;
    slab_ = {slab, slab_bytes};
  }
  void* const block = slab_.start;
  slab_ = {static_cast<char*>(block) + capacity, slab_.capacity - capacity};
  return block;
}

void* HostPool::acquire_large(std::size_t capacity) {
  const auto newest = std::find_if(spare_large_.rbegin(), spare_large_.rend(),
                                   [&](const Block& block) { return block.capacity == capacity; });
  if (newest != spare_large_.rend()) {
    void* const block = newest->start;
    spare_large_.erase(std::next(newest).base());
    spare_large_bytes_ -= capacity;
    return block;
  }
  // A steady workload never gets here, so it keeps all its blocks; one whose sizes drift sheds the stale ones.
  trim_to(spare_allowance);
  if (void* const block = map(capacity)) return block;
  trim_to(0);
  return map(capacity);
}

void* HostPool::map(std::size_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  if (bytes > slab_bytes) madvise(start, bytes, MADV_HUGEPAGE);
  mappings_[start] = {bytes, pinned_ && pin(start, bytes)};
  return start;
}

void HostPool::trim_to(std::size_t spare_bytes) {
  while (spare_large_bytes_ > spare_bytes) {
    const Block oldest = spare_large_.front();
    spare_large_.pop_front();
    spare_large_bytes_ -= oldest.capacity;
    if (mappings_.extract(oldest.start).mapped().pinned) unpin(oldest.start);
    munmap(oldest.start, oldest.capacity);
  }
}

}  // namespace ewald::detail
