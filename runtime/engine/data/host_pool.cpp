#include "runtime/engine/data/host_pool.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>

#include "runtime/engine/session/device.hpp"

namespace ewald::detail {
namespace {

constexpr std::size_t alignment = 256;
constexpr std::size_t largest_small_block = std::size_t{256} << 10;
constexpr std::size_t slab_bytes = std::size_t{2} << 20;
constexpr std::size_t spare_allowance = std::size_t{96} << 20;
constexpr std::ptrdiff_t reuses_of_a_busy_size = 8;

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
  std::unique_lock lock(mutex_);
  return capacity <= largest_small_block ? acquire_small(capacity) : acquire_large(capacity, lock);
}

void HostPool::release(void* block, std::size_t capacity) {
  const std::lock_guard lock(mutex_);
  if (capacity <= largest_small_block) {
    spare_small_[capacity].push_back(block);
  } else {
    spare_large_.push_back({block, capacity});
  }
}

void HostPool::retire() {
  const std::lock_guard lock(mutex_);
  trim_all();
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
    void* const slab = keep(map(slab_bytes, pinned_));
    if (slab == nullptr) return nullptr;
    slab_ = {slab, slab_bytes};
  }
  void* const block = slab_.start;
  slab_ = {static_cast<char*>(block) + capacity, slab_.capacity - capacity};
  return block;
}

void* HostPool::acquire_large(std::size_t capacity, std::unique_lock<std::mutex>& lock) {
  const auto newest = std::find_if(spare_large_.rbegin(), spare_large_.rend(),
                                   [&](const Block& block) { return block.capacity == capacity; });
  recent_reuses_[requests_++ % recent_reuses_.size()] = newest != spare_large_.rend() ? capacity : 0;
  if (newest != spare_large_.rend()) {
    void* const block = newest->start;
    spare_large_.erase(std::next(newest).base());
    return block;
  }
  // A steady workload never gets here, so it keeps all its blocks; one whose sizes drift sheds the stale ones.
  trim_stale();
  const bool pins = pinned_;
  lock.unlock();  // Pinning takes milliseconds, in which other threads may go on reusing blocks.
  const Mapping mapping = map(capacity, pins);
  lock.lock();
  if (mapping.start != nullptr) return keep(mapping);
  trim_all();
  return keep(map(capacity, pinned_));
}

HostPool::Mapping HostPool::map(std::size_t bytes, bool pins) {
  // StarPU aborts if a malloc of its own fails, so under a limit this must be the first to be refused.
  constexpr std::size_t headroom = std::size_t{16} << 20;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  void* const spare = mmap(nullptr, headroom, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (spare == MAP_FAILED) return {};
  void* const start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  munmap(spare, headroom);
  if (start == MAP_FAILED) return {};
  if (bytes > slab_bytes) madvise(start, bytes, MADV_HUGEPAGE);
  // Pinning would fault the pages in under the driver's lock, for which other threads and all launches wait.
  if (pins) madvise(start, bytes, MADV_POPULATE_WRITE);
  return {start, bytes, pins && pin(start, bytes)};
}

void* HostPool::keep(const Mapping& mapping) {
  if (mapping.start != nullptr) mappings_[mapping.start] = mapping;
  return mapping.start;
}

void HostPool::unmap(const Block& block) {
  if (mappings_.extract(block.start).mapped().pinned) unpin(block.start);
  munmap(block.start, block.capacity);
}

void HostPool::trim_all() {
  for (const Block& block : spare_large_) unmap(block);
  spare_large_.clear();
}

/// A stream's use of its frames' size swings widely, so a size that is being reused keeps all its blocks.
void HostPool::trim_stale() {
  std::size_t idle_bytes = 0;
  for (auto block = spare_large_.end(); block != spare_large_.begin();) {
    --block;
    if (std::ranges::count(recent_reuses_, block->capacity) >= reuses_of_a_busy_size) continue;
    if ((idle_bytes += block->capacity) <= spare_allowance) continue;
    unmap(*block);
    block = spare_large_.erase(block);
  }
}

}  // namespace ewald::detail
