// Frames that are still being taken, as series for the workflow of files.
#pragma once

#include <memory>

#include "runtime/io/stream/followed_files.hpp"
#include "runtime/io/stream/received_series.hpp"
#include "runtime/workflow/frame_series.hpp"

namespace ewald::workflow {

/// Call open() first. The other functions are thread-safe. The series that they give must not outlive this object.
class LiveSeries {
 public:
  using Clock = io::stream::Clock;
  virtual ~LiveSeries() = default;

  /// Waits for the first frames, and gives all as they come. Throws InputError.
  virtual FrameSeries open(const std::function<void(const std::string&)>& note) = 0;
  /// The same as that source's, for a pass that the results do not depend on.
  virtual bool wait_for(std::size_t index, const std::stop_token& stop) = 0;
  virtual Clock::time_point arrival(std::size_t index) const = 0;
  /// The frames of that source before this one will not be read again, but for the one that is `spared`.
  virtual void release_before(std::size_t /*index*/, std::optional<std::size_t> /*spared*/) {}

  /// The frames that are there. After the end they are what their file gives. Throws InputError.
  virtual std::vector<FrameSeries> so_far() = 0;
  /// Whether the frames must be processed from so_far() after the end, to get the results that their file gives.
  virtual bool needs_second_pass() const = 0;

  virtual bool wait_for_end(Clock::duration patience) = 0;
  virtual io::stream::Reception reception() const = 0;
};

/// One series of an io::stream::Receiver. The options must not choose among the frames.
std::unique_ptr<LiveSeries> live_series_of(Engine& engine, std::shared_ptr<io::stream::ReceivedSeries> frames,
                                           io::FrameList::Options options);

/// A master or a folder that grows. Setting `interrupted` ends it.
std::unique_ptr<LiveSeries> follow_files(Engine& engine, io::stream::FollowedFiles::Settings settings,
                                         const std::atomic<bool>& interrupted);

}  // namespace ewald::workflow
