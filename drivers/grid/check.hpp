#pragma once

#include <filesystem>
#include <ostream>

#include "drivers/grid/task_file.hpp"
#include "runtime/engine/engine.hpp"

namespace ewald::grid {

/// Computes all that a single-task file holds, and prints one line with the errors. Returns whether they are within
/// CP2K's limits.
bool check_task(Engine& engine, const std::filesystem::path& path, const TaskFile& file, std::ostream& out);

}  // namespace ewald::grid
