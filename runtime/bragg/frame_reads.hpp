#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/bragg/frame.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/future.hpp"

namespace ewald::bragg {

/// Frames that are read and checked on the cores, by a task each. The last to end hashes all of them side by side.
class FrameReads {
 public:
  /// `read` must outlive this.
  FrameReads(Engine& engine, const std::function<Frame(std::size_t)>& read, std::span<const std::size_t> indices);
  FrameReads(FrameReads&&) = default;
  FrameReads& operator=(FrameReads&&) = delete;
  /// Waits, since the tasks call the reader.
  ~FrameReads() { wait(); }

  /// How many have not been taken.
  std::size_t size() const { return reads_.size() - taken_; }
  bool ready() const;
  /// Waits.
  bool had_digests() const;
  /// Waits for all, and gives the next or throws what reading it threw.
  Frame take();

 private:
  struct Frames;
  void wait() const;

  std::shared_ptr<Frames> frames_;
  std::vector<Future<bool>> reads_;
  std::size_t taken_ = 0;
};

}  // namespace ewald::bragg
