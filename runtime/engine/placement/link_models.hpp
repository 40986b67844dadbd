#pragma once

#include <filesystem>

#include "runtime/engine/session/topology.hpp"

namespace ewald::detail {

/// The folder that holds StarPU's measurements of the links between memories, whole and for this shape of machine:
/// the one in STARPU_PERF_MODEL_DIR, or else our own.
///
/// StarPU would measure inside starpu_init, which resets the GPUs under a host program. It would do so whenever the
/// shape differs from the stored one, and it aborts on a file that is damaged or that another process is writing. So
/// another process measures, under a lock, and a seal over the files says that they are as it left them.
std::filesystem::path prepare_link_models(const Topology& topology, int visible_gpus);

}  // namespace ewald::detail
