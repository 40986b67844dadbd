// The library's settings from keyword options, which have the names of the programs' options.
#pragma once

#include "drivers/python/values.hpp"
#include "runtime/workflow/integration.hpp"
#include "runtime/workflow/merging.hpp"

namespace ewald::python {

io::FrameList::Options frame_options(Options& options);
bragg::Masks masks_from(Options& options);
/// Without the cell.
bragg::Settings settings_from(Options& options);
std::optional<bragg::KnownCell> known_cell_from(Options& options);
workflow::IntegrationSettings integration_settings(Options& options);
/// All but the cell, the space group and the resolution limit.
void take_merging_settings(Options& options, workflow::MergingSettings& settings);

}  // namespace ewald::python
