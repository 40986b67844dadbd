#include "runtime/grid/cuts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "codelets/grid/coefficients.hpp"
#include "runtime/grid/survey.hpp"

namespace ewald::grid {
namespace {

/// Bounds a GPU's scratch memory, in doubles.
constexpr double max_chunk_results = 6e6;
/// A chunk makes a task for each level and more, so it takes this many of the engine's grains.
constexpr double grains_per_chunk = 4;

/// A call may take 100 MB and four times its inputs and outputs. The tables use up most of the tasks' part of that.
double coefficient_budget(const Survey& survey) {
  double values = 1.5e6 + 2.0 * static_cast<double>(survey.pairs);
  for (const int block : survey.used_blocks) values += static_cast<double>(survey.blocks[block].size);
  for (const Level& level : survey.problem.levels) values += static_cast<double>(level.size());
  return values;
}

}  // namespace

std::vector<Range> cut_evenly(std::span<const double> weights, std::size_t parts) {
  const double share = std::accumulate(weights.begin(), weights.end(), 0.0) / static_cast<double>(parts);
  std::vector<Range> ranges;
  double before = 0;
  for (std::size_t i = 0, latest = 0; i < weights.size(); before += weights[i++]) {
    const std::size_t part = std::min(static_cast<std::size_t>((before + weights[i] / 2) / share), parts - 1);
    if (std::exchange(latest, part) != part || i == 0) ranges.push_back({i, 0});
    ++ranges.back().count;
  }
  return ranges;
}

std::vector<Range> cut_blocks(Engine& engine, const Survey& survey, Plan& plan) {
  const std::vector<Range>& clusters = survey.clusters;
  if (clusters.empty()) {
    plan.sections = {{0, 1}};
    return {Range{}};
  }
  std::vector<double> seconds(clusters.size()), coefficients(clusters.size());
  double results = 0;
  Cost whole = plan.cost(0);
  for (std::size_t c = 0; c < clusters.size(); ++c) {
    for (const int block : std::span{survey.used_blocks}.subspan(clusters[c].first, clusters[c].count)) {
      const Survey::BlockUse& use = survey.blocks[block];
      const Cost matrix = Coefficients::cost_of(use.results);  // With high shells, most of a call.
      whole = whole + matrix;
      seconds[c] += matrix.cpu + Work{static_cast<double>(use.pairs), use.points, use.points}.cost(0).cpu;
      coefficients[c] += use.coefficients;
      results += use.results;
    }
  }
  const auto count_for = [](double amount, double share) {
    return static_cast<std::size_t>(std::min<double>(std::ceil(amount / share), max_chunks));
  };
  plan.coefficient_budget = coefficient_budget(survey);
  const double all_coefficients = std::accumulate(coefficients.begin(), coefficients.end(), 0.0);
  const std::vector<Range> sections = cut_evenly(coefficients, count_for(all_coefficients, plan.coefficient_budget));
  const auto grains = static_cast<double>(Item(engine).split(whole, clusters.size()).size());
  const std::size_t wanted = std::max(count_for(grains, grains_per_chunk), count_for(results, max_chunk_results));
  const std::size_t each = std::min((wanted - 1) / sections.size() + 1, max_chunks / sections.size());
  std::vector<Range> chunks;
  for (const Range& section : sections) {
    const std::vector<Range> own = cut_evenly(std::span{seconds}.subspan(section.first, section.count), each);
    plan.sections.push_back({chunks.size(), own.size()});
    for (const Range& range : own) {
      const std::size_t first = clusters[section.first + range.first].first;
      chunks.push_back({first, clusters[section.first + range.end() - 1].end() - first});
    }
  }
  return chunks;
}

}  // namespace ewald::grid
