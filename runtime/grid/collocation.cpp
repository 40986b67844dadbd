#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "codelets/grid/coefficients.hpp"
#include "codelets/grid/collocate.hpp"
#include "runtime/engine/reduction.hpp"
#include "runtime/grid/graphs.hpp"

namespace ewald::grid {
namespace {

/// A Gaussian is set up again in every slab that it meets, so a task takes this many of the engine's grains.
constexpr double grains_per_task = 2;

struct SlabTasks {
  std::size_t level;
  Collocate::Params params;  // Of the first.
  int count;                 // Each takes as many shares.
  double urgency;            // Long tasks start first, and so do those with much to send home.
};

/// Splitting by shares repeats no work, so slabs are cut only where the shares run out.
void cut_level(const Plan& plan, std::size_t index, int added_degree, double tasks_per_second,
               std::vector<SlabTasks>& slabs) {
  const LevelPlan& level = plan.levels[index];
  const int shares = Collocate::share_count_for(level.lattice, level.work);
  Collocate::Params params{level.lattice, level.bins, {0, level.lattice.stored[2] - 1}, {0, 0}, shares, added_degree,
                           level.variety, level.work};
  const double tasks = std::max(1.0, std::round(tasks_per_second * Collocate::cost(params).cpu));
  const int count = std::min(shares, static_cast<int>(std::bit_floor(static_cast<unsigned>(tasks))));
  params.shares.hi = shares / count - 1;
  for (const Range& range : cut_evenly(level.layer_weights, static_cast<std::size_t>(std::round(tasks / count)))) {
    const double* const weights = &level.layer_weights[range.first];
    params.planes = {static_cast<int>(range.first) * layer_planes,
                     std::min(static_cast<int>(range.end()) * layer_planes, level.lattice.stored[2]) - 1};
    params.work = level.work * (std::accumulate(weights, weights + range.count, 0.0) / count);
    const Cost copy = Cost::of_link(8.0 * static_cast<double>(Collocate::slab_size(params)));
    slabs.push_back({index, params, count, Collocate::cost(params).cuda + 2 * copy.cuda / count});
  }
}

std::vector<SlabTasks> cut_levels(Item& item, const Plan& plan, int added_degree) {
  std::size_t leaves = 0;
  for (const LevelPlan& level : plan.levels) {
    leaves += level.layer_weights.size() * Collocate::share_count_for(level.lattice, level.work);
  }
  const Cost whole = plan.cost(added_degree);
  const double tasks = static_cast<double>(item.split(whole, leaves).size()) / grains_per_task;
  std::vector<SlabTasks> slabs;
  for (std::size_t level = 0; level < plan.levels.size(); ++level) {
    if (plan.levels[level].lattice.size() > 0) cut_level(plan, level, added_degree, tasks / whole.cpu, slabs);
  }
  std::ranges::stable_sort(slabs, std::greater{}, &SlabTasks::urgency);
  return slabs;
}

void submit_slab(Item& item, const Plan& plan, const SlabTasks& tasks, std::span<const Buffer<double>> polynomials,
                 const Buffer<double>& scratch, const Buffer<double>& slab) {
  Collocate::Params params = tasks.params;
  const bool is_whole = params.share_count == 1;
  std::vector<Buffer<double>> parts;
  for (int i = 0; i < tasks.count; ++i) {
    parts.push_back(is_whole ? slab : item.engine().temporary<double>(Collocate::output_size(params), "grid shares"));
    item.submit<Collocate>(params, plan.bin_starts.buffer, plan.footprints.buffer, plan.shapes.buffer,
                           plan.groups.buffer, polynomials, scratch, parts.back());
    params.shares = {params.shares.hi + 1, params.shares.hi + params.shares.size()};
  }
  item.set_priority(5);
  if (!is_whole) sum_leaves(item, parts, slab);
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
  const std::vector<SlabTasks> tasks = cut_levels(item, plan, formula.degree());
  item.set_priority(5);
  const auto polynomials = submit_coefficients(item, plan, formula, pab);

  std::size_t scratch_size = 0;
  for (const SlabTasks& task : tasks) scratch_size = std::max(scratch_size, Collocate::scratch_size(task.params));
  const Buffer<double> scratch = item.engine().temporary<double>(scratch_size, "scratch");
  std::vector<Slab> slabs;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const SlabTasks& task = tasks[i];
    const auto submit = [&](const Buffer<double>& slab) {
      submit_slab(item, plan, task, polynomials[task.level], scratch, slab);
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
