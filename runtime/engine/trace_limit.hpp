#pragma once

#include <cstddef>

namespace ewald {

/// Makes the process's engine keep only so many trace events between two calls of take_statistics, so that a long run
/// can show its start in bounded memory.
void limit_trace(std::size_t events);

}  // namespace ewald
