#pragma once

#include <deque>
#include <functional>
#include <utility>

#include "runtime/engine/host_task.hpp"

namespace ewald::io {

/// Turning a frame's numbers into a file's bytes takes longer than a GPU needs to measure them, so the cores share it.
/// `Task` is as for run_on_host.
template <class Task, class Piece>
class FrameFormatter {
 public:
  /// `write` gets the pieces in order, on the caller's thread.
  FrameFormatter(Engine& engine, std::function<void(const Piece&)> write)
      : engine_(engine),
        write_(std::move(write)),
        max_pending_(4 * (engine.workers().cpu + engine.workers().host_only)) {}

  ~FrameFormatter() {
    for (const Future<Piece>& piece : pending_) {
      if (piece.valid()) piece.wait();
    }
  }
  FrameFormatter(const FrameFormatter&) = delete;
  FrameFormatter& operator=(const FrameFormatter&) = delete;

  /// What `format` uses must last as long as this object.
  void add(std::function<Piece()> format) {
    pending_.push_back(run_on_host<Task>(engine_, std::move(format)));
    while (!pending_.empty() && (pending_.size() > max_pending_ || pending_.front().ready())) write_oldest();
  }

  void finish() {
    while (!pending_.empty()) write_oldest();
  }

 private:
  void write_oldest() {
    write_(pending_.front().get());
    pending_.pop_front();
  }

  Engine& engine_;
  std::function<void(const Piece&)> write_;
  std::size_t max_pending_;
  std::deque<Future<Piece>> pending_;
};

}  // namespace ewald::io
