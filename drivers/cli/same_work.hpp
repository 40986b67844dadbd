#pragma once

#include <string>
#include <vector>

#include "drivers/cli/run.hpp"

namespace ewald::cli {

/// Ranks divide their inputs by position in a list that each makes itself. This throws InputError unless all lists are
/// the same. Every rank calls it; with several, it starts the engine.
void require_same_work(Run& run, const std::vector<std::string>& names);

}  // namespace ewald::cli
