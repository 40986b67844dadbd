#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/engine/host_task.hpp"

namespace ewald::io {

/// Writes pieces in order, by one task at a time on the engine's cores, so that the thread which feeds the workers does
/// not wait for a file. `Task` is as for run_on_host.
template <class Task, class Piece>
class BackgroundWriter {
 public:
  BackgroundWriter(Engine& engine, std::size_t max_waiting, std::function<void(const Piece&)> write)
      : engine_(engine), max_waiting_(max_waiting), write_(std::move(write)) {}
  ~BackgroundWriter() { wait(); }
  BackgroundWriter(const BackgroundWriter&) = delete;
  BackgroundWriter& operator=(const BackgroundWriter&) = delete;

  /// Blocks while too many pieces are queued. Rethrows an error from writing an earlier one.
  void add(Piece piece) {
    {
      const std::scoped_lock lock(mutex_);
      waiting_.push_back(std::move(piece));
      if (is_taking_ && waiting_.size() <= max_waiting_) return;
    }
    finish();
    if (waiting_.empty()) return;
    is_taking_ = true;
    task_ = run_on_host<Task>(engine_, [this] {
      while (const std::optional<Piece> next = take()) write_(*next);
      return true;
    });
  }

  void wait() const {
    if (task_.valid()) task_.wait();
  }
  /// Waits, and rethrows.
  void finish() {
    if (task_.valid()) task_.get();
  }

 private:
  std::optional<Piece> take() {
    const std::scoped_lock lock(mutex_);
    is_taking_ = !waiting_.empty();
    if (!is_taking_) return {};
    std::optional<Piece> next = std::move(waiting_.front());
    waiting_.pop_front();
    return next;
  }

  Engine& engine_;
  std::size_t max_waiting_;
  std::function<void(const Piece&)> write_;
  std::mutex mutex_;
  std::deque<Piece> waiting_;
  bool is_taking_ = false;  // Whether the task will look for another piece.
  Future<bool> task_;
};

}  // namespace ewald::io
