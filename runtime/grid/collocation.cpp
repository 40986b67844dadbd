#include <algorithm>
#include <cmath>
#include <numeric>

#include "codelets/grid/coefficients.hpp"
#include "codelets/grid/collocate.hpp"
#include "runtime/grid/graphs.hpp"

namespace ewald::grid {
namespace {

/// A task is set up again in every slab that it meets, so a slab takes this many of the engine's grains.
constexpr double grains_per_slab = 2;

struct SlabTask {
  std::size_t level;
  Collocate::Params params;
  double urgency;  // Long tasks start first, and so do those with much to send home.
};

std::vector<SlabTask> cut_levels(Item& item, const Plan& plan, int added_degree) {
  std::size_t layers = 0;
  double points = 0;
  for (const LevelPlan& level : plan.levels) {
    layers += level.layer_shares.size();
    points += static_cast<double>(level.lattice.size());
  }
  const Cost whole = plan.cost(added_degree);
  // More leaves than there are, so that a coarse level with few layers does not hold the others back.
  const double slabs = static_cast<double>(item.split(whole, 2 * layers).size()) / grains_per_slab;
  std::vector<SlabTask> tasks;
  for (std::size_t index = 0; index < plan.levels.size(); ++index) {
    const LevelPlan& level = plan.levels[index];
    if (level.lattice.size() == 0) continue;
    Collocate::Params params{level.lattice,
                             level.bins,
                             {0, level.lattice.stored[2] - 1},
                             added_degree,
                             Collocate::shares_for(level.lattice, level.work),
                             level.work};
    const auto count = static_cast<std::size_t>(std::round(slabs * Collocate::cost(params).cpu / whole.cpu));
    for (const Range& range : cut_evenly(level.layer_shares, std::max<std::size_t>(count, 1))) {
      const double* const shares = &level.layer_shares[range.first];
      params.planes = {static_cast<int>(range.first) * layer_planes,
                       std::min(static_cast<int>(range.end()) * layer_planes, level.lattice.stored[2]) - 1};
      params.work = level.work * std::accumulate(shares, shares + range.count, 0.0);
      const double size_share = static_cast<double>(Collocate::slab_size(params)) / points;
      tasks.push_back({index, params, Collocate::cost(params).cpu / whole.cpu + size_share / 2});
    }
  }
  std::ranges::stable_sort(tasks, std::greater{}, &SlabTask::urgency);
  return tasks;
}

/// Returns the polynomials by level, then by chunk.
std::vector<std::vector<Buffer<double>>> submit_coefficients(Item& item, const Plan& plan, const Formula& formula,
                                                             const Source& pab) {
  std::size_t scratch_size = 0;
  for (const ChunkPlan& chunk : plan.chunks) {
    scratch_size = std::max(scratch_size, Coefficients::scratch_size({chunk.chunk, formula}));
  }
  const Buffer<double> scratch = item.engine().temporary<double>(scratch_size, "scratch");
  std::vector<std::vector<Buffer<double>>> by_level(plan.levels.size());
  for (const ChunkPlan& chunk : plan.chunks) {
    std::vector<Buffer<double>> polynomials;
    for (std::size_t level = 0; level < plan.levels.size(); ++level) {
      const std::int64_t size = chunk.pieces[level].coefficients[formula.degree()];
      polynomials.push_back(item.engine().temporary<double>(size, "polynomials"));
      by_level[level].push_back(polynomials.back());
    }
    if (chunk.chunk.pairs == 0) continue;
    item.submit<Coefficients>({chunk.chunk, formula, plan.transform_size}, plan.primitives.buffer, plan.starts.buffer,
                              plan.weights.buffer, plan.blocks.buffer, plan.groups.buffer, plan.pairs.buffer,
                              plan.transforms.buffer, pab.read(item, chunk.matrix, "pab"), scratch, polynomials);
  }
  return by_level;
}

}  // namespace

std::vector<Slab> submit_collocation(Item& item, const Plan& plan, const Formula& formula, const Source& pab,
                                     std::span<const Target> grids) {
  const std::vector<SlabTask> tasks = cut_levels(item, plan, formula.degree());
  item.set_priority(5);
  const auto polynomials = submit_coefficients(item, plan, formula, pab);

  std::size_t scratch_size = 0;
  for (const SlabTask& task : tasks) scratch_size = std::max(scratch_size, Collocate::scratch_size(task.params));
  const Buffer<double> scratch = item.engine().temporary<double>(scratch_size, "scratch");
  std::vector<Slab> slabs;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const SlabTask& task = tasks[i];
    const auto submit = [&](const Buffer<double>& slab) {
      item.submit<Collocate>(task.params, plan.bin_starts.buffer, plan.footprints.buffer, plan.shapes.buffer,
                             plan.groups.buffer, polynomials[task.level], scratch, slab);
    };
    const Range planes{std::size_t(task.params.planes.lo), std::size_t(task.params.planes.size())};
    const std::size_t plane_size = task.params.lattice.plane_size();
    item.set_priority(4 - static_cast<int>(9 * i / tasks.size()));
    if (grids.empty()) {
      slabs.push_back({task.level, planes, item.engine().temporary<double>(planes.count * plane_size, "grid")});
      submit(slabs.back().values);
    } else {
      grids[task.level].write(item, {planes.first * plane_size, planes.count * plane_size}, "grid", submit);
    }
  }
  item.set_priority(0);
  std::ranges::sort(slabs, {}, [](const Slab& slab) { return std::pair{slab.level, slab.planes.first}; });
  return slabs;
}

}  // namespace ewald::grid
