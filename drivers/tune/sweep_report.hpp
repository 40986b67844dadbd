// A sweep's outputs.
#pragma once

#include <ostream>

#include "drivers/report/page.hpp"
#include "drivers/tune/commands.hpp"
#include "drivers/tune/outcome.hpp"

namespace ewald::tune {

/// The fastest first; then those whose result differs, and those that failed.
std::vector<Outcome> ranked(std::vector<Outcome> outcomes, double tolerance);

void write_csv(std::ostream& out, const std::vector<Outcome>& outcomes, double tolerance);
report::Table ranking_table(const std::vector<Outcome>& ranking, double tolerance);
void write_html(std::ostream& out, const std::vector<Outcome>& ranking, const Options& options);
/// For a driver's --settings.
void write_settings(std::ostream& out, const Outcome& best);

}  // namespace ewald::tune
