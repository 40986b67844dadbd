#include <algorithm>
#include <bit>
#include <cmath>

#include "codelets/grid/coefficients.hpp"
#include "codelets/grid/collocate.hpp"
#include "codelets/grid/pad.hpp"
#include "runtime/engine/prefer_gpus.hpp"
#include "runtime/engine/reduction.hpp"
#include "runtime/grid/cuts.hpp"
#include "runtime/grid/graphs.hpp"
#include "runtime/grid/owners.hpp"
#include "runtime/grid/passes.hpp"

namespace ewald::grid {
namespace {

/// A Gaussian is set up again in every slab that it meets, so a task takes this many of the engine's grains.
constexpr double grains_per_task = 2;

struct SlabTasks {
  std::size_t level;
  Collocate::Params params;        // Of the first.
  int count;                       // Each takes as many shares.
  double urgency;                  // Long tasks start first, and so do those with much to send home.
  const Region* region = nullptr;  // These two only in a plan with owners.
  const std::vector<bool>* needs_chunk = nullptr;
  Buffer<double> slab{};
  std::vector<Buffer<double>> outputs{};  // Of each task: its shares, or the slab itself.

  Range planes() const { return {std::size_t(params.planes.lo), std::size_t(params.planes.size())}; }
  Range points() const { return {planes().first * params.lattice.plane_size(), Collocate::slab_size(params)}; }
};

Collocate::Params whole_level(const LevelPlan& level, int added_degree) {
  const int shares = Collocate::share_count_for(level.lattice, level.work);
  return {level.lattice, level.bins, {0, level.lattice.stored[2] - 1}, {0, shares - 1}, shares, added_degree,
          level.variety, level.work};
}

SlabTasks slab_tasks(const Plan& plan, std::size_t level, Interval planes, int added_degree, int count) {
  Collocate::Params params = whole_level(plan.levels[level], added_degree);
  params.planes = planes;
  params.shares.hi = params.share_count / count - 1;
  params.work = params.work * (plan.levels[level].share_of(planes) / count);
  const Cost copy = Cost::of_link(8.0 * static_cast<double>(Collocate::slab_size(params)));
  return {level, params, count, Collocate::cost(params).cuda + 2 * copy.cuda / count};
}

/// Splitting by shares repeats no work, so slabs are cut only where the shares run out.
void cut_level(const Plan& plan, std::size_t index, int added_degree, double tasks_per_second, double max_scratch,
               std::vector<SlabTasks>& slabs) {
  const LevelPlan& level = plan.levels[index];
  Collocate::Params one_share = whole_level(level, added_degree);
  one_share.shares = {0, 0};
  const double tasks = std::max(1.0, std::round(tasks_per_second * Collocate::cost(one_share).cpu));
  const int count = std::min(one_share.share_count, static_cast<int>(std::bit_floor(static_cast<unsigned>(tasks))));
  const double fewest = std::ceil(static_cast<double>(Pad::padded_size(level.lattice)) / max_scratch);
  const auto cuts = static_cast<std::size_t>(std::max(std::round(tasks / count), fewest));
  for (const Range& range : cut_evenly(level.layer_weights, cuts)) {
    const Interval planes{static_cast<int>(range.first) * layer_planes,
                          std::min(static_cast<int>(range.end()) * layer_planes, level.lattice.stored[2]) - 1};
    slabs.push_back(slab_tasks(plan, index, planes, added_degree, count));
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

std::vector<SlabTasks> slabs_of_regions(const Plan& plan, int added_degree) {
  std::vector<SlabTasks> slabs;
  for (const Region& region : plan.regions) {
    for (const Region::Slab& slab : region.slabs) {
      SlabTasks& tasks = slabs.emplace_back(slab_tasks(plan, region.level, slab.planes, added_degree, 1));
      tasks.params.bins.first = 0;
      tasks.region = &region;
      tasks.needs_chunk = &slab.needs_chunk;
    }
  }
  return slabs;
}

class Collocation {
 public:
  Collocation(Item& item, const Plan& plan, const Formula& formula, std::span<const Target> grids)
      : item_(item),
        plan_(plan),
        formula_(formula),
        grids_(grids),
        slabs_(plan.has_owners() ? slabs_of_regions(plan, formula.degree()) : cut_levels(item, plan, formula.degree())),
        temporaries_(item.engine(), plan.has_owners() ? &plan.spare_of_collocation : nullptr),
        passes_(temporaries_, plan, formula.degree(), "polynomials") {
    if (plan.has_owners()) prefer_gpus(item);
    std::size_t size = 0;
    for (const ChunkPlan& chunk : plan.chunks)
      size = std::max(size, Coefficients::scratch_size({chunk.chunk, formula}));
    pair_scratch_ = temporaries_.next(size, "scratch");
    size = 0;
    for (const SlabTasks& tasks : slabs_) size = std::max(size, Collocate::scratch_size(tasks.params));
    slab_scratch_ = temporaries_.next(size, "scratch");
  }

  std::vector<Slab> submit(const Source& pab) {
    for (const Pass& pass : passes_.list()) {
      item_.set_priority(5);
      for (const std::vector<std::size_t>& round : rounds_of(plan_, pass.chunks)) {
        for (const std::size_t chunk : round) submit_coefficients(pass, chunk, pab);
      }
      for (std::size_t i = 0; i < slabs_.size(); ++i) {
        if (slabs_[i].region != nullptr) item_.set_owner(slabs_[i].region->owner);
        item_.set_priority(priority_of(i));
        if (&pass == &passes_.list().front()) open(slabs_[i]);
        submit_shares(slabs_[i], pass);
        item_.set_priority(5);
        if (&pass == &passes_.list().back()) close(slabs_[i]);
      }
      if (&pass != &passes_.list().back()) densities_.clear();
    }
    item_.set_owner({});
    item_.set_priority(0);
    std::vector<Slab> result;
    for (const SlabTasks& tasks : slabs_) {
      if (grids_.empty()) result.push_back({tasks.level, tasks.planes(), tasks.slab});
    }
    std::ranges::sort(result, {}, [](const Slab& slab) { return std::pair{slab.level, slab.planes.first}; });
    return result;
  }

 private:
  int priority_of(std::size_t slab) const {
    if (plan_.has_owners()) return slabs_[slab].level == 0 ? 4 : 0;
    return 4 - static_cast<int>(9 * slab / slabs_.size());
  }

  void submit_coefficients(const Pass& pass, std::size_t index, const Source& pab) {
    const ChunkPlan& chunk = plan_.chunks[index];
    if (chunk.chunk.pairs == 0) return;
    if (plan_.has_owners()) item_.set_owner(chunk.owner);
    const Buffer<const double> density = pab.read(item_, chunk.matrix, "pab");
    if (plan_.has_owners()) densities_.push_back(density);
    item_.submit<Coefficients>({chunk.chunk, formula_, plan_.transform_size}, plan_.primitives.buffer,
                               plan_.starts.buffer, plan_.weights.buffer, chunk.blocks.buffer, plan_.groups.buffer,
                               chunk.pairs.buffer, plan_.transforms.buffer, density, pair_scratch_,
                               passes_.buffers(pass, index));
  }

  void open(SlabTasks& tasks) {
    tasks.slab = grids_.empty() ? item_.engine().temporary<double>(tasks.points().count, "grid")
                                : grids_[tasks.level].open(item_, tasks.points(), "grid");
    const std::size_t size = Collocate::output_size(tasks.params);
    for (int i = 0; i < tasks.count; ++i) {
      tasks.outputs.push_back(tasks.params.share_count == 1 ? tasks.slab : temporaries_.next(size, "grid_shares"));
    }
  }

  void submit_shares(const SlabTasks& tasks, const Pass& pass) {
    Collocate::Params params = tasks.params;
    if (passes_.list().size() > 1) {
      params.sections = pass.sections;
      params.work = params.work * (pass.pairs / static_cast<double>(plan_.footprints.values.size()));
    }
    const Region* const region = tasks.region;
    std::vector<Buffer<double>> polynomials(pass.chunks.end());
    for (std::size_t chunk = pass.chunks.first; chunk < pass.chunks.end(); ++chunk) {
      if (region != nullptr && !(*tasks.needs_chunk)[chunk]) continue;
      polynomials[chunk] = passes_.buffer(pass, chunk, tasks.level);
    }
    const Table<std::int32_t>& bin_starts = region != nullptr ? region->bin_starts : plan_.bin_starts;
    const Table<Footprint>& footprints = region != nullptr ? region->footprints : plan_.footprints;
    for (const Buffer<double>& output : tasks.outputs) {
      const auto submit_as = [&]<class Codelet>(Codelet /*unused*/) {
        item_.submit<Codelet>(params, bin_starts.buffer, footprints.buffer, plan_.shapes.buffer, plan_.groups.buffer,
                              polynomials, slab_scratch_, output);
      };
      if (params.is_first_pass()) {
        submit_as(Collocate{});
      } else {
        submit_as(CollocateMore{});
      }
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
  Temporaries temporaries_;
  Passes passes_;
  /// Kept to the end of their pass, since dropping a buffer waits while a GPU queues its transfer.
  std::vector<Buffer<const double>> densities_;
  Buffer<double> pair_scratch_;
  Buffer<double> slab_scratch_;
};

}  // namespace

std::vector<Slab> submit_collocation(Item& item, const Plan& plan, const Formula& formula, const Source& pab,
                                     std::span<const Target> grids) {
  return Collocation(item, plan, formula, grids).submit(pab);
}

}  // namespace ewald::grid
