// The job of ewald-process on frames that are still being taken.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "runtime/workflow/live/live_series.hpp"
#include "runtime/workflow/live/live_status.hpp"
#include "runtime/workflow/processing.hpp"

namespace ewald::workflow {

/// Each may be empty, and must not throw. They are called on several threads, but each by one at a time.
struct LiveCallbacks {
  /// As soon as a frame has a result. A still that comes before the lattice is known has two.
  std::function<void(const FrameReport&)> frame{};
  /// Every second.
  std::function<void(const LiveStatus&)> status{};
  /// Every few seconds, with the data so far. It is not called once run() has returned.
  std::function<void(const Merged&)> renewed{};
  /// As in Callbacks.
  std::function<void(const std::string& frame, const std::string& cause)> unreadable{};
  std::function<void(const std::string&)> note{};
};

struct LiveResult {
  LatticeFinding lattice;
  /// Without data sets if the job has failed. Its verdict has the cause, and the faults of the reception.
  Processed processed;
  io::stream::Reception reception;
};

/// The frames take choose_lattice and process as they come, and once more after the end if the series asks for that.
/// Until those have caught up, a pass that only finds spots answers for each frame. The renewals of stills merge what
/// has been integrated, and those of a sweep process the frames so far.
class LiveJob {
 public:
  LiveJob(Engine& engine, LiveSeries& series, ProcessingSettings settings, LiveCallbacks callbacks);

  /// Waits for the series to end, also if nothing can be made of it. A sweep leaves out CrystFEL's stream.
  LiveResult run(const IntegrationOutputs& outputs = {});
  /// Gives the last status. Call it when the results have been written, or with the reason why they have not.
  void finish(const std::string& failure = {});

 private:
  using Clock = LiveSeries::Clock;
  /// Ends a pass whose results are no longer wanted.
  struct Superseded {};

  void process_series(IntegrationOutputs outputs, LiveResult& result);
  void process_as_they_come(const FrameSeries& coming, const IntegrationOutputs& outputs, LiveResult& result);
  void process_whole(const IntegrationOutputs& outputs, LiveResult& result);
  Context context_with(std::function<void(const Progress&)> progress) const;
  void wait_for_end();
  void give_up(const std::string& cause);
  void watch_spots(const std::stop_token& stop, const FrameSeries& coming);
  /// False for spots that have been reported.
  bool report(FrameReport::Stage stage, const FrameSeries& series, std::size_t index, const bragg::FrameResult& result);

  void renew_stills(const std::stop_token& stop);
  void renew_sweep(const std::stop_token& stop);
  void publish(const std::stop_token& stop, Merged merged, std::size_t frames);
  void show_lattice(const LatticeFinding& lattice);
  void show_merge(const Merged& merged, std::size_t frames);
  void set_remark(const std::string& remark);
  void tell_status();
  /// False if a stop is requested meanwhile.
  bool pause(const std::stop_token& stop, Clock::duration time);

  Engine& engine_;
  LiveSeries& series_;
  ProcessingSettings settings_;
  LiveCallbacks callbacks_;

  std::mutex mutex_, reporting_, renewing_;
  std::condition_variable_any stopped_;
  LiveStatus status_, last_told_;
  std::optional<Clock::time_point> start_;
  std::deque<double> spot_d_mins_;
  std::vector<std::pair<std::int64_t, bragg::FrameResult>> unmerged_;  // Indexed stills, for the next renewal.
  bool collects_stills_ = true;
  std::atomic<bool> has_given_up_ = false, is_watching_ = false;
  std::jthread watcher_, renewer_, teller_;  // The last members, so that they end first.
};

}  // namespace ewald::workflow
