#pragma once

#include <ostream>

#include "drivers/pipeline/experiment_file.hpp"
#include "drivers/pipeline/outcome.hpp"

namespace ewald::pipeline {

/// report.html. It makes and processes one frame again, to show it.
void write_report(std::ostream& out, cli::Run& run, const ExperimentFile& given, const Outcome& outcome);

}  // namespace ewald::pipeline
