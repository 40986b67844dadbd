// The frames of one series, between the thread that receives them and the job that processes them.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>

#include "runtime/io/nameless_file.hpp"
#include "runtime/io/stream/faults.hpp"
#include "runtime/io/stream/recording.hpp"
#include "runtime/io/stream/zeromq.hpp"

namespace ewald::io::stream {

using Clock = std::chrono::steady_clock;

/// For the frames of all series that have come and are still needed.
struct MemoryBudget {
  std::size_t limit;
  std::atomic<std::size_t> used = 0;
};

struct Reception {
  std::size_t planned = 0;  // 0 if it is not known.
  std::size_t received = 0, saved = 0;
  std::size_t bytes_in_memory = 0;
  bool has_ended = false, was_interrupted = false;
  std::vector<FaultCount> faults{};
};

struct ArrivedFrame {
  std::size_t id;
  SharedBytes chunk;
  Clock::time_point arrival;
};

/// A frame stays compressed: in memory within the budget, and otherwise in the saved file or in a hidden one. The job
/// sees the frames at places. Those follow the ids, but a frame that was given up and still comes gets a second place.
class ReceivedSeries {
 public:
  static constexpr char file_name[] = "frames.nxs";
  struct Description {
    std::string name;
    std::filesystem::path folder;
    std::shared_ptr<const SeriesHeader> header;
    PixelFormat format;
    bool saves = false;
  };

  ReceivedSeries(Description description, std::shared_ptr<MemoryBudget> budget, std::shared_ptr<FaultLog> faults);
  ~ReceivedSeries();

  const Description& description() const { return description_; }
  std::filesystem::path file() const { return description_.folder / file_name; }

  /// These are for the thread that receives. False if the sender must be held back, and the frame offered again.
  bool offer(const ArrivedFrame& frame);
  /// Gives up frames that are overdue, and flushes the file.
  void tick(Clock::time_point now);
  bool is_complete() const;
  void end(bool is_interrupted);

  /// The others are thread-safe.
  Reception reception() const;
  /// The frames that have come or were given up, up to the first that is awaited.
  std::size_t settled() const;
  bool has_late_frames() const;

  struct Place {
    std::uint32_t id;
    bool is_missing;
  };
  Place at(std::size_t place) const;
  /// False at the end, or if a stop is requested. The frames before a place that the job `needs` are all kept.
  bool wait_for(std::size_t place, const std::stop_token& stop, bool needs);
  /// Returns whether it has ended. All frames are kept meanwhile.
  bool wait_for_end(Clock::duration patience);
  /// Throws DamagedFrame.
  bragg::StoredImage read(Engine& engine, std::size_t id) const;
  Clock::time_point arrival(std::size_t id) const;
  /// Frees the frames at the places before this, now and as they come, but for the one that is `spared`.
  void release_before(std::size_t place, std::optional<std::size_t> spared = {});

 private:
  struct Slot {
    enum class State : std::uint8_t { awaited, kept, dropped, released } state = State::awaited;
    bool is_saved = false, is_spooled = false;
    std::uint32_t size = 0;
    std::uint64_t spool_offset = 0;
    Clock::time_point arrival{};
    SharedBytes chunk{};
  };

  bool is_acceptable(std::size_t id);
  bool save(const ArrivedFrame& frame);
  bool spool(const ArrivedFrame& frame, Slot& slot);
  void flush();
  enum class Overflow { hold_back, keep, drop };
  Overflow choose_overflow();
  /// These need the lock.
  void place(const ArrivedFrame& frame, const Slot& slot);
  void settle(std::size_t give_up_before);
  void release_due();
  void release(std::size_t place);

  Description description_;
  std::shared_ptr<MemoryBudget> budget_;
  std::shared_ptr<FaultLog> faults_;

  /// Of the thread that receives.
  std::string save_error_, spool_error_;
  std::optional<Clock::time_point> flush_due_;
  std::size_t last_id_ = 0, spool_bytes_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable_any changed_, ended_;
  std::shared_ptr<Recording> recording_;
  std::shared_ptr<NamelessFile> spool_;
  std::deque<Slot> slots_;  // By id.
  std::deque<Place> places_;
  std::size_t settled_ = 0, received_ = 0, received_of_planned_ = 0, saved_ = 0, spooled_ = 0, bytes_ = 0;
  std::size_t released_ = 0, release_limit_ = 0;
  std::optional<std::size_t> spared_;
  std::optional<Clock::time_point> job_waits_since_;
  bool needs_every_frame_ = false, has_late_frames_ = false, has_ended_ = false, was_interrupted_ = false;
};

}  // namespace ewald::io::stream
