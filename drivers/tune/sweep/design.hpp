#pragma once

#include <vector>

#include "drivers/tune/commands.hpp"
#include "drivers/tune/setting.hpp"

namespace ewald::tune {

/// Every combination of the options' lists that this machine can run, job by job. Throws InputError.
std::vector<Setting> settings_to_sweep(const Options& options);

}  // namespace ewald::tune
