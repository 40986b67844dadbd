#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/engine/session/device.hpp"
#include "runtime/engine/statistics.hpp"

namespace ewald::detail {

std::string memory_name(unsigned node);

/// Collects the statistics and the trace. Every function is thread-safe.
class Recorder {
 public:
  struct Task {
    const char* codelet;
    int worker;
    std::uint64_t item;
    double start;
    double seconds;
    Submission submission;
  };
  struct Copy {
    const std::string* name;
    unsigned from;
    unsigned to;
    std::size_t bytes;
    double start;
  };

  explicit Recorder(bool trace);
  ~Recorder();
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  double now() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin_).count(); }

  /// A copy of the name that lasts as long as the recorder.
  const std::string* keep(std::string_view name);

  bool is_tracing() const { return tracing_; }

  void add_allocation(double seconds);
  void add_task(Task task);
  void add_item(const ItemTimes& item);
  void add_copy(const Copy& copy, double seconds);
  /// For a copy that is still under way.
  void add_copy(const Copy& copy, StreamTimer timer);

  Statistics take();

 private:
  void count_bytes(const Copy& copy);
  void count_time(const Copy& copy, double seconds);
  void collect_finished_copies();
  void trace(TraceEvent event);

  const std::chrono::steady_clock::time_point origin_ = std::chrono::steady_clock::now();
  const bool tracing_;
  std::vector<std::string> worker_names_;
  std::vector<std::string> memory_names_;

  std::mutex mutex_;
  std::set<std::string, std::less<>> names_;
  Statistics statistics_;
  std::deque<std::pair<Copy, StreamTimer>> copies_under_way_;
  std::map<std::string, double> lane_ends_;
};

}  // namespace ewald::detail
