#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <stop_token>

#include "runtime/bragg/frame.hpp"

namespace ewald::bragg {

/// Frames that count from 0: of files, or of a detector that is still taking them. It needs `count` or `wait_for`.
struct FrameSource {
  /// Called on the engine's cores, several at once, and only for frames that are there, so it must not wait for one.
  /// It may throw DamagedFrame.
  std::function<Frame(std::size_t index)> read;
  std::optional<std::size_t> count{};
  /// For frames that are not all there yet. Called on a thread of its own, for one frame after the other and a bounded
  /// number ahead of the results. Returns true once that frame can be read, and false at the end or as soon as a stop
  /// is requested.
  std::function<bool(std::size_t index, std::stop_token)> wait_for{};
  /// Set it if a frame is gone once it is read. Jobs that need two passes then refuse the source.
  bool is_read_once = false;

  /// The frames first, first + step and so on.
  FrameSource slice(std::size_t first, std::size_t step = 1) const;
  /// The same frames, but `wait_for` also returns false as soon as this stop is requested.
  FrameSource until(std::stop_token stop) const;
};

}  // namespace ewald::bragg
