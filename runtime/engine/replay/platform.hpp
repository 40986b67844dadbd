#pragma once

#include <filesystem>

#include "runtime/engine/replay/replay.hpp"

namespace ewald::replay {

/// Writes the node as SimGrid's platform and as the link speeds that StarPU's policies read, and points StarPU's
/// variables at them.
void install_platform(const Node& node, const Workers& workers, const std::filesystem::path& folder);

}  // namespace ewald::replay
