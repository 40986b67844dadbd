#pragma once

#include <filesystem>

#include "drivers/cli/report.hpp"

namespace ewald::tune {

/// Reads what --trace wrote, also compressed. Each run gets its events, with the tasks first and in the order of
/// submission, and its items in the order of opening. What came before the first run is left out. Throws InputError.
cli::Report read_trace(const std::filesystem::path& file);

/// The run of median time, as --stats picks it: the first `warm_up` runs count only if there are no others.
std::size_t typical_run(const cli::Report& report, std::size_t warm_up = 1);

inline bool is_task(const TraceEvent& event) { return event.item > 0; }
inline bool ran_on_gpu(const TraceEvent& task) { return task.lane.starts_with("cuda"); }

}  // namespace ewald::tune
