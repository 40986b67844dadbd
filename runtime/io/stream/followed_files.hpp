// A master or a folder that another program is still writing.
#pragma once

#include <shared_mutex>
#include <thread>

#include "runtime/io/stream/series_assembler.hpp"

namespace ewald::io::stream {

/// Looks at the files again and again, on a thread of its own. Every function is thread-safe.
class FollowedFiles {
 public:
  struct Settings {
    std::vector<std::string> names{};
    FrameList::Options options{};
    /// Seconds without a new frame that end the series. If it is set, they also end the wait for the files to appear.
    std::optional<double> timeout{};
    std::function<void(const std::string&)> note{};
  };
  /// Setting `interrupted` ends the series.
  FollowedFiles(Engine& engine, Settings settings, const std::atomic<bool>& interrupted);

  struct Snapshot {
    std::shared_ptr<const FrameList> list;  // Null until the files can be read.
    std::size_t ready = 0;                  // The frames after these are not written yet.
    std::string error{};                    // Why the files could not be read at the last look.
  };
  Snapshot snapshot() const;
  /// Hold it while a frame of any snapshot is read.
  std::shared_lock<std::shared_mutex> lock_for_reading() const;

  Reception reception() const;
  /// False at the end, or if a stop is requested.
  bool wait_for(std::size_t index, const std::stop_token& stop);
  bool wait_for_end(Clock::duration patience);
  /// When it was first seen to be whole.
  Clock::time_point arrival(std::size_t index) const;

 private:
  void follow(const std::stop_token& stop, const std::atomic<bool>& interrupted);
  /// Returns whether the files say that they are complete.
  bool look();
  std::uint64_t signature() const;
  std::size_t count_ready(const FrameList& list, std::size_t known) const;

  Engine& engine_;
  Settings settings_;
  mutable std::mutex turnstile_;  // So that a steady flow of readers does not keep a look waiting.
  mutable std::shared_mutex files_mutex_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Snapshot snapshot_;
  Reception reception_;
  std::vector<Clock::time_point> arrivals_;
  std::jthread thread_;  // The last member, so that it ends first.
};

}  // namespace ewald::io::stream
