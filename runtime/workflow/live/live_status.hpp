// What a live job tells while it runs.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/io/stream/received_series.hpp"
#include "runtime/workflow/context.hpp"

namespace ewald::workflow {

/// One frame's result.
struct FrameReport {
  enum class Stage {
    spots,       // A sweep's frame, or a still that came before the lattice was known.
    integrated,  // A still as it comes.
    repeated,    // A still in a second pass, after the end.
  };

  Stage stage;
  std::int64_t frame;
  std::size_t spots, crystals, reflections;
  bool is_hit, is_readable;
  double spot_d_min = NAN;  // Å. Nine in ten of a hit's spots lie within it.
  double latency = NAN;     // Seconds since the frame came.
};

struct LiveStatus {
  enum class State { running, finishing, done, failed };

  State state = State::running;
  bool is_sweep = false;
  double seconds = 0;  // Since the first frame.
  io::stream::Reception reception{};
  std::size_t frames = 0, hits = 0;  // Whose spots have been sought.
  FrameCounts integrated{};          // Of stills.
  double received_per_second = 0, processed_per_second = 0;
  double spot_d_min = NAN;  // The median of the latest hits'.
  std::optional<bragg::KnownCell> cell{};

  /// Of the latest merge.
  std::size_t merged_frames = 0;
  double d_min = NAN;
  std::vector<bragg::ShellStatistics> shells{};  // The last is the whole set.
  std::string remark{};                          // Why there is no lattice, no merge or no result.

  /// NaN without a frame, or without a hit.
  double hit_rate() const { return static_cast<double>(hits) / static_cast<double>(frames); }
  double indexing_rate() const {
    return static_cast<double>(integrated.indexed_hits) / static_cast<double>(integrated.hits);
  }
};

std::string_view name_of(LiveStatus::State state);

/// The members of a JSON object, on one line, for an io::LineLog.
std::string json_members(const FrameReport& report);
std::string json_members(const LiveStatus& status);

/// The resolution that nine in ten of a hit's spots lie within. NaN for any other frame.
double spot_d_min_of(const bragg::FrameResult& result);

}  // namespace ewald::workflow
