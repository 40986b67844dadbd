#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "codelets/grid/coefficients.hpp"
#include "codelets/grid/collocate.hpp"
#include "codelets/grid/pad.hpp"
#include "runtime/engine/reduction.hpp"
#include "runtime/grid/cuts.hpp"
#include "runtime/grid/graphs.hpp"
#include "runtime/grid/passes.hpp"

namespace ewald::grid {
namespace {

/// A Gaussian is set up again in every slab that it meets, so a task takes this many of the engine's grains.
constexpr double grains_per_task = 2;

struct SlabTasks {
  std::size_t level;
  Collocate::Params params;  // Of the first.
  int count;                 // Each takes as many shares.
  double urgency;            // Long tasks start first, and so do those with much to send home.
  Buffer<double> slab{};
  std::vector<Buffer<double>> outputs{};  // Of each task: its shares, or the slab itself.

  Range planes() const { return {std::size_t(params.planes.lo), std::size_t(params.planes.size())}; }
  Range points() const { return {planes().first * params.lattice.plane_size(), Collocate::slab_size(params)}; }
};

/// Splitting by shares repeats no work, so slabs are cut only where the shares run out.
void cut_level(const Plan& plan, std::size_t index, int added_degree, double tasks_per_second, double max_scratch,
               std::vector<SlabTasks>& slabs) {
  const LevelPlan& level = plan.levels[index];
  const int shares = Collocate::share_count_for(level.lattice, level.work);
  Collocate::Params params{level.lattice, level.bins, {0, level.lattice.stored[2] - 1}, {0, 0}, shares, added_degree,
                           level.variety, level.work};
  const double tasks = std::max(1.0, std::round(tasks_per_second * Collocate::cost(params).cpu));
  const int count = std::min(shares, static_cast<int>(std::bit_floor(static_cast<unsigned>(tasks))));
  params.shares.hi = shares / count - 1;
  const double fewest = std::ceil(static_cast<double>(Pad::padded_size(level.lattice)) / max_scratch);
  const auto cuts = static_cast<std::size_t>(std::max(std::round(tasks / count), fewest));
  for (const Range& range : cut_evenly(level.layer_weights, cuts)) {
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
  double points = 0;
  for (const LevelPlan& level : plan.levels) {
    points += static_cast<double>(level.lattice.size());
    leaves += level.layer_weights.size() * Collocate::share_count_for(level.lattice, level.work);
  }
  const Cost whole = plan.cost(added_degree);
  item.place<Collocate>(whole, leaves);
  const double tasks = static_cast<double>(item.split(whole, leaves).size()) / grains_per_task;
  // Each core at work has scratch memory for the largest slab. Together they may take about as much as the grids.
  const double cores = std::max(1.0, std::min<double>(item.engine().workers().cpu, tasks / 4));
  const double max_scratch = std::min(6e6, (points + 1e6) / cores);
  std::vector<SlabTasks> slabs;
  for (std::size_t level = 0; level < plan.levels.size(); ++level) {
    if (plan.levels[level].lattice.size() > 0)
      cut_level(plan, level, added_degree, tasks / whole.cpu, max_scratch, slabs);
  }
  std::ranges::stable_sort(slabs, std::greater{}, &SlabTasks::urgency);
  return slabs;
}

class Collocation {
 public:
  Collocation(Item& item, const Plan& plan, const Formula& formula, std::span<const Target> grids)
      : item_(item),
        plan_(plan),
        formula_(formula),
        grids_(grids),
        slabs_(cut_levels(item, plan, formula.degree())),
        passes_(item.engine(), plan, formula.degree(), "polynomials") {
    std::size_t size = 0;
    for (const ChunkPlan& chunk : plan.chunks)
      size = std::max(size, Coefficients::scratch_size({chunk.chunk, formula}));
    pair_scratch_ = item.engine().temporary<double>(size, "scratch");
    size = 0;
    for (const SlabTasks& tasks : slabs_) size = std::max(size, Collocate::scratch_size(tasks.params));
    slab_scratch_ = item.engine().temporary<double>(size, "scratch");
  }

  std::vector<Slab> submit(const Source& pab) {
    for (const Range& pass : passes_.chunks) {
      item_.set_priority(5);
      for (std::size_t chunk = pass.first; chunk < pass.end(); ++chunk) submit_coefficients(chunk, pab);
      for (std::size_t i = 0; i < slabs_.size(); ++i) {
        item_.set_priority(4 - static_cast<int>(9 * i / slabs_.size()));
        if (pass.first == 0) open(slabs_[i]);
        submit_shares(slabs_[i], pass);
        item_.set_priority(5);
        if (pass.end() == plan_.chunks.size()) close(slabs_[i]);
      }
    }
    item_.set_priority(0);
    std::vector<Slab> result;
    for (const SlabTasks& tasks : slabs_) {
      if (grids_.empty()) result.push_back({tasks.level, tasks.planes(), tasks.slab});
    }
    std::ranges::sort(result, {}, [](const Slab& slab) { return std::pair{slab.level, slab.planes.first}; });
    return result;
  }

 private:
  void submit_coefficients(std::size_t index, const Source& pab) {
    const ChunkPlan& chunk = plan_.chunks[index];
    if (chunk.chunk.pairs == 0) return;
    item_.submit<Coefficients>({chunk.chunk, formula_, plan_.transform_size}, plan_.primitives.buffer,
                               plan_.starts.buffer, plan_.weights.buffer, plan_.blocks.buffer, plan_.groups.buffer,
                               plan_.pairs.buffer, plan_.transforms.buffer, pab.read(item_, chunk.matrix, "pab"),
                               pair_scratch_, passes_.buffers[index]);
  }

  void open(SlabTasks& tasks) {
    Engine& engine = item_.engine();
    tasks.slab = grids_.empty() ? engine.temporary<double>(tasks.points().count, "grid")
                                : grids_[tasks.level].open(item_, tasks.points(), "grid");
    const std::size_t size = Collocate::output_size(tasks.params);
    for (int i = 0; i < tasks.count; ++i) {
      tasks.outputs.push_back(tasks.params.share_count == 1 ? tasks.slab
                                                            : engine.temporary<double>(size, "grid_shares"));
    }
  }

  void submit_shares(const SlabTasks& tasks, Range pass) {
    Collocate::Params params = tasks.params;
    if (passes_.chunks.size() > 1) {
      const Chunk& last = plan_.chunks[pass.end() - 1].chunk;
      params.pairs = {plan_.chunks[pass.first].chunk.first_pair, last.first_pair + last.pairs - 1};
      params.work = params.work * (params.pairs.size() / static_cast<double>(plan_.pairs.values.size()));
    }
    std::vector<Buffer<double>> polynomials(pass.end());
    for (std::size_t chunk = pass.first; chunk < pass.end(); ++chunk) {
      polynomials[chunk] = passes_.buffers[chunk][tasks.level];
    }
    for (const Buffer<double>& output : tasks.outputs) {
      const auto submit_as = [&]<class Codelet>(Codelet /*unused*/) {
        item_.submit<Codelet>(params, plan_.bin_starts.buffer, plan_.footprints.buffer, plan_.shapes.buffer,
                              plan_.groups.buffer, polynomials, slab_scratch_, output);
      };
      params.is_first_pass() ? submit_as(Collocate{}) : submit_as(CollocateMore{});
      params.shares = {params.shares.hi + 1, params.shares.hi + params.shares.size()};
    }
  }

  void close(SlabTasks& tasks) {
    if (tasks.params.share_count > 1) sum_leaves(item_, tasks.outputs, tasks.slab);
    tasks.outputs.clear();
    if (!grids_.empty()) grids_[tasks.level].close(item_, tasks.points(), std::exchange(tasks.slab, {}));
  }

  Item& item_;
  const Plan& plan_;
  const Formula& formula_;
  std::span<const Target> grids_;
  std::vector<SlabTasks> slabs_;
  Passes passes_;
  Buffer<double> pair_scratch_;
  Buffer<double> slab_scratch_;
};

}  // namespace

std::vector<Slab> submit_collocation(Item& item, const Plan& plan, const Formula& formula, const Source& pab,
                                     std::span<const Target> grids) {
  return Collocation(item, plan, formula, grids).submit(pab);
}

}  // namespace ewald::grid
