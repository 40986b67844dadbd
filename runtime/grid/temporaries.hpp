// Making a buffer takes a thread as long as submitting two tasks. With owners that would delay eight GPUs, so a call
// there takes over the buffers of the call before.
#pragma once

#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/engine/engine.hpp"

namespace ewald::grid {

struct NamedBuffer {
  std::string_view name;
  Buffer<double> buffer;
};

/// What the latest call of one kind has left.
struct SpareBuffers {
  std::mutex mutex;
  std::vector<NamedBuffer> buffers;
};

/// One call's intermediate results. Its n-th is the n-th of the call before, if that has the same size and name; the
/// engine orders the two calls' uses. While one thread holds the spare buffers, others get new ones.
class Temporaries {
 public:
  /// Without `spare`, every buffer is new and none is kept.
  Temporaries(Engine& engine, SpareBuffers* spare) : engine_(engine), spare_(spare) { swap_with_spare(); }
  ~Temporaries() {
    buffers_.resize(used_);
    swap_with_spare();
  }
  Temporaries(const Temporaries&) = delete;
  Temporaries& operator=(const Temporaries&) = delete;

  /// The name must outlive the spare buffers.
  Buffer<double> next(std::size_t size, std::string_view name) {
    if (spare_ == nullptr || size == 0) return engine_.temporary<double>(size, name);
    if (used_ == buffers_.size()) buffers_.emplace_back();
    NamedBuffer& kept = buffers_[used_++];
    if (kept.buffer.size() != size || kept.name != name) kept = {name, engine_.temporary<double>(size, name)};
    return kept.buffer;
  }

 private:
  void swap_with_spare() {
    if (spare_ == nullptr) return;
    const std::lock_guard lock(spare_->mutex);
    std::swap(buffers_, spare_->buffers);
  }

  Engine& engine_;
  SpareBuffers* spare_;
  std::vector<NamedBuffer> buffers_;
  std::size_t used_ = 0;
};

}  // namespace ewald::grid
