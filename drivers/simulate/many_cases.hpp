#pragma once

#include "drivers/cli/run.hpp"
#include "drivers/simulate/shot_outputs.hpp"

namespace ewald::simulate {

/// Runs the cases as one stream. A case that is refused is reported and does not stop the others. At the end, any
/// refusal makes this throw InputError.
void simulate_many(cli::Run& run, const OutputFolders& folders);

}  // namespace ewald::simulate
