#include "runtime/grid/cuts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "codelets/grid/coefficients.hpp"
#include "codelets/grid/collocate.hpp"
#include "runtime/grid/survey.hpp"

namespace ewald::grid {
namespace {

/// Bounds a GPU's scratch memory, in doubles.
constexpr double max_chunk_results = 6e6;
/// A chunk makes a task for each level and more, so it takes this many of the engine's grains.
constexpr double grains_per_chunk = 4;
/// With less work than this, a further GPU saves less than its tasks and copies cost.
constexpr double min_seconds_of_owner = 0.4e-3;

/// Where cores take part, or the user has named a grain or a policy without predictions, the policy places the tasks.
std::size_t owners_for(Engine& engine, Cost whole, std::size_t leaves) {
  if (engine.workers().cuda < 2) return 1;
  Item trial(engine);
  trial.place<Collocate>(whole, leaves);
  if (!trial.keeps_to_gpus()) return 1;
  const double owners = std::min<double>(whole.cuda / min_seconds_of_owner, engine.workers().cuda);
  return std::max<std::size_t>(1, static_cast<std::size_t>(owners));
}

/// The last range has half the weight of the others, since no work hides its copies.
std::vector<Range> cut_with_short_end(std::span<const double> weights, std::size_t parts) {
  std::vector<Range> ranges;
  bool is_first_half = true;
  for (const Range& half : cut_evenly(weights, 2 * parts - 1)) {
    if (is_first_half) ranges.push_back({half.first, 0});
    ranges.back().count += half.count;
    is_first_half = !is_first_half;
  }
  return ranges;
}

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

std::vector<Range> cut_minimax(std::span<const Weighed> elements, std::vector<double>& loads, double enough) {
  const auto fill_up_to = [&](double capacity, std::vector<double>& filled) {
    std::vector<Range> ranges;
    std::size_t next = 0;
    for (double& load : filled) {
      Range& range = ranges.emplace_back(Range{next, 0});
      for (; next < elements.size(); ++next) {
        const double added = elements[next].weight + (range.count == 0 ? elements[next].extra_if_first : 0);
        if (load + added > capacity) break;
        load += added;
        ++range.count;
      }
    }
    return ranges;
  };
  double too_low = enough;
  double capacity = enough + loads.front();
  for (const Weighed& element : elements) capacity += 2 * (element.weight + element.extra_if_first);
  constexpr int bisections = 20;
  for (int i = 0; i < bisections; ++i) {
    const double middle = (too_low + capacity) / 2;
    std::vector<double> trial = loads;
    if (fill_up_to(middle, trial).back().end() == elements.size()) {
      capacity = middle;
    } else {
      too_low = middle;
    }
  }
  return fill_up_to(capacity, loads);
}

BlockCuts cut_blocks(Engine& engine, const Survey& survey, std::optional<std::size_t> owners, Plan& plan) {
  const std::vector<Range>& clusters = survey.clusters;
  if (clusters.empty()) return {{Range{}}, {Range{}}, {0}};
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
  plan.owners = owners ? *owners : owners_for(engine, whole, clusters.size());

  BlockCuts cuts;
  const auto blocks_of = [&](std::size_t first_cluster, std::size_t count) {
    const std::size_t first = clusters[first_cluster].first;
    return Range{first, clusters[first_cluster + count - 1].end() - first};
  };
  for (const Range& section : sections) cuts.sections.push_back(blocks_of(section.first, section.count));
  // Owners ignore the sections: one chunk more, however small, would delay its owner by a round of kernels.
  const std::vector<Range> parts = plan.has_owners() ? cut_evenly(seconds, plan.owners) : sections;
  const std::size_t each =
      std::min((std::max(wanted, sections.size()) - 1) / parts.size() + 1, max_chunks / parts.size());
  for (std::size_t part = 0; part < parts.size(); ++part) {
    const std::span<const double> own = std::span{seconds}.subspan(parts[part].first, parts[part].count);
    for (const Range& chunk : plan.has_owners() ? cut_with_short_end(own, each) : cut_evenly(own, each)) {
      cuts.chunks.push_back(blocks_of(parts[part].first + chunk.first, chunk.count));
      cuts.owners.push_back(plan.has_owners() ? part : 0);
    }
  }
  return cuts;
}

}  // namespace ewald::grid
