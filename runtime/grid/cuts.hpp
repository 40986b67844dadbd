// Where a list's work is cut into the parts that become tasks.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "runtime/grid/plan.hpp"

namespace ewald::grid {

/// At most this many ranges of about equal weight. Weights are positive.
std::vector<Range> cut_evenly(std::span<const double> weights, std::size_t parts);

/// An element to be given to one of several parts.
struct Weighed {
  double weight;
  double extra_if_first = 0;  // Of its part.
};

/// Gives each part a range of the elements, which may be empty, and adds that to its load. The largest load among the
/// parts that get any is as low as it can be, but is not pressed below `enough`.
std::vector<Range> cut_minimax(std::span<const Weighed> elements, std::vector<double>& loads, double enough = 0);

/// Two cuts of a survey's used blocks. Without owners, each section has whole chunks.
struct BlockCuts {
  std::vector<Range> sections;
  std::vector<Range> chunks;
  std::vector<std::size_t> owners;  // Of the chunks.
};

/// Also sets the plan's budget and its number of owners. The plan must have its levels.
BlockCuts cut_blocks(Engine& engine, const Survey& survey, std::optional<std::size_t> owners, Plan& plan);

}  // namespace ewald::grid
