#pragma once

#include <ostream>

#include "drivers/report/page.hpp"
#include "runtime/workflow/processing.hpp"

namespace ewald::process {

/// The figures that a paper gives, of the first data set: overall, and in the outer shell.
report::Table table_one(const workflow::Processed& processed);

void write_report(std::ostream& out, const workflow::LatticeFinding& lattice, const workflow::Processed& processed);

}  // namespace ewald::process
