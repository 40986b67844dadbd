// The files of ewald-integrate from a table in memory, which its user may have edited.
#pragma once

#include "runtime/workflow/integration.hpp"

namespace ewald::workflow {

/// Writes the outputs that are given, but for `partials`; the caller commits them. `spots` takes a table of spots. The
/// others take measured reflections, whose experiments have crystals; DIALS's and CrystFEL's files also need detectors
/// and positions. A column that the table lacks gets a value that changes nothing in merging. Waits. Throws InputError.
void write_dataset(Engine& engine, const model::Dataset& dataset, const IntegrationOutputs& outputs);

}  // namespace ewald::workflow
