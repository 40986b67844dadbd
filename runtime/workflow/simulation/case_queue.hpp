// Reading and planning a case takes about as long as a GPU takes to compute it, so cores do that ahead.
#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "runtime/engine/feeders.hpp"
#include "runtime/io/cases/case_file.hpp"

namespace ewald::simulate {

struct PlannedCase {
  Case given;
  diffraction::PlannedShot shot;
};

/// Gives the feeder's share of the files with these numbers, in order. Its arguments must outlive it, and one thread
/// uses it.
class CaseQueue {
 public:
  CaseQueue(const Feeder& feeder, SideFiles& side_files, std::span<const std::string> files,
            std::span<const std::size_t> numbers);
  /// Waits for the tasks that are still reading.
  ~CaseQueue();
  CaseQueue(const CaseQueue&) = delete;
  CaseQueue& operator=(const CaseQueue&) = delete;

  bool is_next_ready() const { return reads_.front().ready(); }
  /// Waits for the next case. Throws InputError if that one is refused; the others follow all the same. One that must
  /// wait for the engine is read here and not by a task, under the mutex.
  PlannedCase take(std::mutex& hdf5_mutex);

 private:
  void read_ahead();

  const Feeder& feeder_;
  SideFiles& side_files_;
  std::span<const std::string> files_;
  std::span<const std::size_t> numbers_;
  std::size_t taken_ = 0;
  std::deque<Future<std::optional<PlannedCase>>> reads_;
};

}  // namespace ewald::simulate
