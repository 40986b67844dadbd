#pragma once

#include <optional>
#include <span>

namespace ewald::tune {

struct ThroughputPoint {
  double task_seconds;  // Of work in one task.
  double share;         // Of the throughput with the best size.
};

/// The length of task at which the share falls to a half, between points that are sorted from long to short.
std::optional<double> half_throughput_length(std::span<const ThroughputPoint> points);

}  // namespace ewald::tune
