// Receives DECTRIS's Stream V2 on a thread of its own.
#pragma once

#include <thread>

#include "runtime/io/stream/series_assembler.hpp"

namespace ewald::io::stream {

class Receiver {
 public:
  /// Connects to the addresses, and to nothing else. Setting `interrupted`, as a signal handler may, ends every series
  /// with the frames that it has. Throws InputError.
  Receiver(const ReceiverSettings& settings, const std::atomic<bool>& interrupted);

  /// Waits for the first frame of the next series. Null if there will be none. Later ones are received meanwhile.
  std::shared_ptr<ReceivedSeries> next();
  /// Once next() has given null: the faults that belong to no series.
  const std::vector<FaultCount>& unreported_faults() const { return unreported_; }

 private:
  void receive(const std::stop_token& stop, const std::atomic<bool>& interrupted);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<ReceivedSeries>> waiting_;
  std::vector<FaultCount> unreported_;
  std::exception_ptr error_;
  bool has_finished_ = false;
  std::optional<PullSocket> socket_;
  SeriesAssembler assembler_;
  std::jthread thread_;  // The last member, so that it ends first.
};

}  // namespace ewald::io::stream
