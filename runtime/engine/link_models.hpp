#pragma once

#include <filesystem>

#include "runtime/engine/topology.hpp"

namespace ewald::detail {

/// The folder in which StarPU finds the speeds of this machine's links, measured now if this is the first time.
///
/// Left to itself, StarPU measures inside starpu_init whenever the machine's shape differs from the last run's. That
/// resets every GPU, which destroys a host program's allocations, and processes that start together read each other's
/// half-written files. So each shape has a folder of its own, which another process fills and which appears whole.
std::filesystem::path link_model_folder(const Topology& topology, int visible_gpus);

/// The same care for a folder that the user chose.
void measure_links_if_missing(const std::filesystem::path& folder);

}  // namespace ewald::detail
