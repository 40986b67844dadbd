// The statistics of a sweep. One process gives one sample, since its runs share their luck with memory and cores
// (Kalibera and Jones, "Rigorous benchmarking in reasonable time", ISMM 2013). Rounds are randomised blocks: two
// settings are compared by a paired t test on their log times, so that a drift of the machine's speed cancels.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace ewald::tune {

/// Of a setting's interval, and of all the orderings in a ranking together.
inline constexpr double confidence = 0.95;
/// No two settings are compared on fewer.
inline constexpr int min_rounds = 3;

/// One setting's seconds in each round that it took part in.
using RoundTimes = std::map<int, double>;

/// Of the geometric mean. It needs two rounds.
std::optional<std::pair<double, double>> confidence_interval(const RoundTimes& times);

struct RankingRule {
  double margin = 0.02;  // Settings that are shown to differ by less than this share are tied.
  int max_rounds = 30;   // For any two settings.
};

struct Standing {
  int best_rank = 1;  // One more than the settings that are shown to be faster.
  int worst_rank = 1;
  bool is_settled = true;  // Each other setting is shown to be faster, slower, or within the margin.
  bool needs_round = false;
};

/// It may be called after every round, and the sweep stopped on what it says, without losing confidence.
std::vector<Standing> standings_of(std::span<const RoundTimes> settings, const RankingRule& rule);

}  // namespace ewald::tune
