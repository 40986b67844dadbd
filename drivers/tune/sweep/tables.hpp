// A sweep's outputs. A ranking is one of rankings_of.
#pragma once

#include <ostream>

#include "drivers/report/page.hpp"
#include "drivers/tune/commands.hpp"
#include "drivers/tune/sweep/outcome.hpp"

namespace ewald::tune {

/// Leaves out the settings that have not run yet.
void write_csv(std::ostream& out, const std::vector<Outcome>& outcomes, double tolerance);
report::Table ranking_table(const std::vector<Outcome>& ranking, double tolerance);
/// Which setting is the fastest, or which are tied, and whether more rounds could change that.
std::string conclusion(const std::vector<Outcome>& ranking, const RankingRule& rule);
void write_html(std::ostream& out, const std::vector<std::vector<Outcome>>& rankings, const RankingRule& rule,
                const Options& options);
/// For a driver's --settings.
void write_settings(std::ostream& out, const Outcome& best);

}  // namespace ewald::tune
