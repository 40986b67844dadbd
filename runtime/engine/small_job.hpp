#pragma once

#include "runtime/engine/engine.hpp"

namespace ewald {

/// The work, in seconds of one core, that all cores do while CUDA starts. A process with no more than that ends sooner
/// with `gpus = 0`. It is 0 if the options or StarPU's variables choose workers or a policy, or ask for the same bits
/// whatever the number of cores.
double core_seconds_of_cuda_start(const EngineOptions& options);

}  // namespace ewald
