// Sorts messages into series, and decides when each has ended. It knows no socket.
#pragma once

#include <list>

#include "runtime/io/stream/received_series.hpp"

namespace ewald::io::stream {

/// In seconds: how long a series or a folder that has begun may be silent, unless the user says.
inline constexpr double usual_timeout = 60;

struct ReceiverSettings {
  std::vector<std::string> addresses{};
  std::filesystem::path folder{};
  bool saves = false;
  /// Each series then gets a folder within `folder`. Otherwise only the first is taken.
  bool keeps_running = false;
  std::size_t memory_bytes = std::size_t{2048} << 20;
  /// Seconds of silence that end a series. If it is set, they also end the wait for one.
  std::optional<double> timeout{};
  /// Told of the first fault of each kind in a series, on the thread that receives.
  std::function<void(const FaultCount&)> warn{};
};

/// For one thread.
class SeriesAssembler {
 public:
  /// `publish` gets each series with its first frame.
  SeriesAssembler(ReceiverSettings settings, std::function<void(std::shared_ptr<ReceivedSeries>)> publish);

  void take(const SharedBytes& bytes);
  void take(const PullSocket::Event& event);
  /// Call it at least every few milliseconds. `is_drained` tells that no message waits.
  void tick(bool is_connected, bool is_drained);
  /// Ends every series with the frames that it has.
  void interrupt();

  /// No message must be taken meanwhile.
  bool is_holding_back() const { return !held_.empty(); }
  bool has_finished() const { return has_finished_; }
  /// Those that no series with a frame has taken along.
  std::vector<FaultCount> unreported_faults() const { return idle_faults_->counts(); }

 private:
  using Identity = std::pair<std::uint64_t, std::string>;
  struct Parsed {
    Message message;
    std::shared_ptr<const void> owner;
    std::size_t size;
    Clock::time_point arrival;

    Identity identity() const { return {message.series_id, message.unique_id}; }
  };
  struct Open {
    Identity identity;
    std::shared_ptr<const SeriesHeader> header;
    std::shared_ptr<FaultLog> faults;
    Clock::time_point last_heard;
    std::shared_ptr<ReceivedSeries> frames{};
    bool has_end = false, is_superseded = false;
  };
  struct Closed {
    Identity identity;
    std::shared_ptr<const SeriesHeader> header;
    bool had_end;
  };

  Open* find(const Identity& identity);
  FaultLog& current_faults();
  Open& open(const Identity& identity, std::shared_ptr<const SeriesHeader> header);
  void take_start(const Parsed& start);
  void route(Parsed parsed);
  void adopt_early_messages(const Identity& identity);
  void settle_early_messages(bool is_urgent);
  bool deliver(Open& series, const Parsed& image);
  void deliver_held();
  std::filesystem::path make_folder(const Identity& identity);
  bool is_over(Open& series, bool is_connected);
  void close(Open& series, bool is_interrupted);

  ReceiverSettings settings_;
  std::function<void(std::shared_ptr<ReceivedSeries>)> publish_;
  std::shared_ptr<MemoryBudget> budget_;
  std::shared_ptr<FaultLog> idle_faults_;  // The next series takes them over.
  std::list<Open> open_;
  std::optional<Closed> closed_;  // The last.
  std::deque<Parsed> early_;      // Their start may still come, on another socket.
  std::size_t early_bytes_ = 0;
  std::deque<Parsed> held_;  // Images for which there is no room yet.
  std::shared_ptr<const SeriesHeader> last_header_;
  Clock::time_point last_heard_ = Clock::now(), last_connected_ = Clock::now();
  std::size_t published_ = 0, folder_number_ = 0;
  bool has_finished_ = false;
};

/// Only letters, digits, `-` and `_`, and not too many of them.
std::string safe_name(std::string_view text);

}  // namespace ewald::io::stream
