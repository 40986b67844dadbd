#include "runtime/grid/owners.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codelets/grid/collocate.hpp"
#include "runtime/engine/host_task.hpp"
#include "runtime/grid/cuts.hpp"

namespace ewald::grid {
namespace {

/// A region is collocated in slabs of at most this many padded points, so that one goes home while the next is made.
constexpr double max_slab_points = 3e6;
/// A tile that reaches past its level costs a GPU about this power of its whole volume over the used one.
constexpr double part_tile_exponent = 0.6;
/// A launch ends with the GPU half empty, which costs about as much as this many more of its tiles would.
constexpr double tiles_of_tail = 250;
constexpr double seconds_of_launch = 20e-6;
/// The coarse levels go to as few owners as can take them with this share of the mean load each.
constexpr double min_coarse_load = 0.75;

struct CopyFootprints {
  static constexpr char name[] = "grid.copy_footprints";
  static constexpr double seconds = 1e-3;
};

int round_up(int value, int step) { return (value + step - 1) / step * step; }

/// Whether a core or a GPU looks at this layer of bins when it collocates these planes. A GPU takes whole tiles.
bool is_scanned(const LevelPlan& level, int bin_layer, Interval planes) {
  const Bins& bins = level.bins;
  const int period = level.lattice.period[2];
  const int first = planes.lo / Collocate::tile_planes * Collocate::tile_planes - bins.extent[2] - 1;
  const int end = round_up(planes.hi + 1, Collocate::tile_planes) + bins.extent[2];
  const int lowest_cell = bin_layer << bins.shift;
  return wrap(lowest_cell - first, period) < end - first || wrap(first - lowest_cell, period) < 1 << bins.shift;
}

/// Whether collocation on these planes looks at any task of the piece.
bool reaches(const Piece& piece, const LevelPlan& level, Interval planes) {
  for (int layer = 0; layer < std::ssize(piece.bin_layers); ++layer) {
    if (piece.bin_layers[layer] && is_scanned(level, layer, planes)) return true;
  }
  return false;
}

Range planes_read_by(const Plan& plan, std::size_t owner, std::size_t level) {
  const Bins& bins = plan.levels[level].bins;
  const Lattice& lattice = plan.levels[level].lattice;
  std::vector<bool> is_read(lattice.stored[2]);
  for (int layer = 0; layer < bins.count[2]; ++layer) {
    const auto has_tasks_there = [&](const ChunkPlan& chunk) {
      return chunk.owner == owner && chunk.pieces[level].bin_layers[layer];
    };
    if (std::ranges::none_of(plan.chunks, has_tasks_there)) continue;
    for (int step = -bins.extent[2]; step <= (1 << bins.shift) + bins.extent[2]; ++step) {
      const int plane = wrap((layer << bins.shift) + step, lattice.period[2]);
      if (plane < lattice.stored[2]) is_read[plane] = true;
    }
  }
  const std::size_t planes = is_read.size();
  Range gap;  // The longest run of planes that are not read.
  for (std::size_t end = 1, length = 0; end <= 2 * planes; ++end) {
    length = is_read[(end - 1) % planes] ? 0 : std::min(length + 1, planes);
    if (length > gap.count) gap = {end - length, length};
  }
  return gap.count == 0 ? Range{0, planes} : Range{gap.end() % planes, planes - gap.count};
}

/// The planes of one layer of a GPU's tiles. A cut within them would make two GPUs prepare the same tasks.
struct TileLayer {
  std::size_t level;
  Interval planes;
};

/// Some levels as if they were stacked, with a GPU's seconds for each layer.
struct Stack {
  std::vector<TileLayer> layers;
  std::vector<Weighed> seconds;

  void add(const LevelPlan& level, std::size_t index) {
    const Lattice& lattice = level.lattice;
    if (lattice.size() == 0) return;
    const bool has_deep_tiles =
        level.variety.is_packed_stepped() &&
        static_cast<double>(lattice.padded_plane_size()) * Collocate::tile_planes <= 2 * max_slab_points;
    const int depth = has_deep_tiles ? Collocate::tile_planes : layer_planes;
    const double tiled_plane =
        1.0 * round_up(lattice.stored[0], Collocate::tile_side) * round_up(lattice.stored[1], Collocate::tile_side);
    const double tiles = tiled_plane * lattice.stored[2] * Collocate::share_count_for(lattice, level.work) /
                         (Collocate::tile_side * Collocate::tile_side * Collocate::tile_planes);
    const double whole = level.work.cost(0).cuda;
    const double launch = seconds_of_launch + whole * std::min(1.0, tiles_of_tail / tiles);
    for (int first = 0; first < lattice.stored[2]; first += depth) {
      const Interval planes{first, std::min(first + depth, lattice.stored[2]) - 1};
      const double points = static_cast<double>(lattice.plane_size()) * planes.size();
      const double kernel = whole * level.share_of(planes) * std::pow(tiled_plane * depth / points, part_tile_exponent);
      const double own = std::max(kernel + Cost::of_bytes(24 * points).cuda, Cost::of_link(8 * points).cuda);
      if (first > 0 && 2 * planes.size() < depth) {  // Too thin to be worth a launch of its own.
        layers.back().planes.hi = planes.hi;
        seconds.back().weight += own;
      } else {
        layers.push_back({index, planes});
        seconds.push_back(first == 0 ? Weighed{own + launch} : Weighed{own, launch});
      }
    }
  }
};

/// Runs of a level's footprints, which hold the layers of bins that these planes scan, and a table of starts for them.
/// Every footprint keeps its index modulo Collocate::order_period, so that each point gets its terms in the same order.
void select_footprints(Engine& engine, const Plan& plan, Interval planes, Region& region) {
  const LevelPlan& level = plan.levels[region.level];
  const std::size_t layer_bins = std::size_t(level.bins.count[0]) * level.bins.count[1];
  const std::int32_t* const whole_starts = &plan.bin_starts.values[level.bins.first];
  const Array<std::int32_t> starts = engine.array<std::int32_t>(layer_bins * level.bins.count[2] + 1);
  std::ranges::fill(starts, 0);
  struct Run {
    Range source;
    std::size_t target;
  };
  std::vector<Run> runs;
  bool is_in_run = false;
  for (int layer = 0; layer < level.bins.count[2]; ++layer) {
    const bool continues = std::exchange(is_in_run, is_scanned(level, layer, planes));
    if (!is_in_run) continue;
    const std::size_t first_bin = layer * layer_bins;
    if (!continues) {
      const int used = runs.empty() ? 0 : static_cast<int>(runs.back().target + runs.back().source.count);
      const std::size_t first = whole_starts[first_bin] / Collocate::order_period * Collocate::order_period;
      runs.push_back({{first, 0}, static_cast<std::size_t>(round_up(used, Collocate::order_period))});
    }
    Run& run = runs.back();
    run.source.count = whole_starts[first_bin + layer_bins] - run.source.first;
    for (std::size_t bin = first_bin; bin <= first_bin + layer_bins; ++bin) {
      starts[bin] = static_cast<std::int32_t>(whole_starts[bin] - run.source.first + run.target);
    }
  }
  const auto source_of = [&](const Run& run) {
    return plan.footprints.values.slice(run.source.first, run.source.count);
  };
  Array<Footprint> footprints = source_of(runs.at(0));
  if (runs.size() > 1) {  // The halo wraps around the level.
    footprints = engine.array<Footprint>(runs.back().target + runs.back().source.count);
    for (const Run& run : runs) std::ranges::copy(source_of(run), footprints.begin() + run.target);
  }
  region.bin_starts = {engine, starts, "task list"};
  region.footprints = {engine, footprints, "task list"};
}

void add_region(Engine& engine, std::size_t owner, std::span<const TileLayer> layers, Plan& plan) {
  Region region{owner, layers.front().level};
  const Interval planes{layers.front().planes.lo, layers.back().planes.hi};
  const double points = static_cast<double>(plan.levels[region.level].lattice.padded_plane_size()) * planes.size();
  const auto slabs = static_cast<std::size_t>(std::ceil(points / max_slab_points));
  for (const Range& slab : cut_evenly(std::vector(layers.size(), 1.0), slabs)) {
    Region::Slab& added = region.slabs.emplace_back();
    added.planes = {layers[slab.first].planes.lo, layers[slab.end() - 1].planes.hi};
    for (const ChunkPlan& chunk : plan.chunks) {
      added.needs_chunk.push_back(reaches(chunk.pieces[region.level], plan.levels[region.level], added.planes));
    }
  }
  select_footprints(engine, plan, planes, region);
  plan.regions.push_back(std::move(region));
}

void add_regions(Engine& engine, const Stack& stack, std::span<const Range> range_of_owner, Plan& plan) {
  for (std::size_t owner = 0; owner < range_of_owner.size(); ++owner) {
    std::span rest = std::span{stack.layers}.subspan(range_of_owner[owner].first, range_of_owner[owner].count);
    while (!rest.empty()) {
      const auto count = static_cast<std::size_t>(std::ranges::count(rest, rest.front().level, &TileLayer::level));
      add_region(engine, owner, rest.first(count), plan);
      rest = rest.subspan(count);
    }
  }
}

/// The coarse levels have few tiles and most of the polynomials, so each goes to few owners, and most owners get one.
/// The finest level then evens out the loads. It runs first, while the others' polynomials arrive, and its many points
/// go home while they run.
void cut_regions(Engine& engine, Plan& plan) {
  Stack finest;
  Stack coarse;
  double seconds = 0;
  for (std::size_t level = 0; level < plan.levels.size(); ++level) {
    Stack& stack = level == 0 ? finest : coarse;
    stack.add(plan.levels[level], level);
    seconds += plan.levels[level].work.cost(0).cuda;
  }
  std::vector<double> loads(plan.owners);
  const double mean_load = seconds / static_cast<double>(plan.owners);
  const std::vector<Range> of_coarse = cut_minimax(coarse.seconds, loads, min_coarse_load * mean_load);
  add_regions(engine, finest, cut_minimax(finest.seconds, loads), plan);
  add_regions(engine, coarse, of_coarse, plan);
}

}  // namespace

void divide_among_owners(Engine& engine, Plan& plan) {
  Item item(engine);
  for (ChunkPlan& chunk : plan.chunks) {
    chunk.footprints = {engine, engine.array<Footprint>(chunk.order.values.size()), "task list"};
    item.submit<HostTask<CopyFootprints>>([&all = plan.footprints.values, &chunk] {
      const Array<std::int32_t>& order = chunk.order.values;
      std::ranges::transform(order, chunk.footprints.values.begin(), [&](std::int32_t index) { return all[index]; });
      std::iota(order.begin(), order.end(), 0);
    });
  }
  cut_regions(engine, plan);
  for (std::size_t level = 0; level < plan.levels.size(); ++level) {
    for (std::size_t owner = 0; owner < plan.owners; ++owner) {
      plan.levels[level].planes_of_owner.push_back(planes_read_by(plan, owner, level));
    }
  }
  item.finish().get();
}

std::vector<std::vector<std::size_t>> rounds_of(const Plan& plan, Range chunks) {
  std::vector<std::vector<std::size_t>> rounds;
  for (std::size_t chunk = chunks.first; chunk < chunks.end(); ++chunk) {
    const std::size_t round = std::min(plan.chunks[chunk].round, chunk - chunks.first);
    if (round == rounds.size()) rounds.emplace_back();
    rounds[round].push_back(chunk);
  }
  return rounds;
}

}  // namespace ewald::grid
