#include "runtime/grid/plan.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "runtime/engine/host_task.hpp"
#include "runtime/grid/cuts.hpp"
#include "runtime/grid/owners.hpp"
#include "runtime/grid/survey.hpp"

namespace ewald::grid {
namespace {

constexpr std::size_t lookahead = 16;  // In tasks.
/// A task is large, middling or small by its points, as a share of its level's mean.
constexpr int size_classes = 3;
constexpr double min_large = 1;
constexpr double min_middling = 0.4;

struct SortLevel {
  static constexpr char name[] = "grid.sort_level";
  static constexpr double seconds = 4e-3;
};

/// Turns counts into the first index of each, for a counting sort.
template <class Counts>
void counts_to_starts(Counts& counts) {
  std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), std::ranges::range_value_t<Counts>{0});
}

/// Every sort here is a stable counting sort, and the order within a block or a bin does not depend on the chunks.
class Planner {
 public:
  Planner(Engine& engine, Survey& survey, Plan& plan)
      : engine_(engine), problem_(survey.problem), plan_(plan), survey_(survey), levels_(problem_.levels.size()) {}

  void run(std::optional<std::size_t> owners) {
    plan_.atoms = problem_.kinds.size();
    plan_.matrix_size = survey_.matrix_size;
    plan_.levels.resize(levels_);
    for (std::size_t level = 0; level < levels_; ++level) {
      plan_.levels[level] = {survey_.placements[level].lattice(), {}, survey_.level_work[level]};
    }
    plan_.primitives = copy_of(survey_.basis.primitives, "basis");
    plan_.starts = copy_of(survey_.basis.starts, "basis");
    plan_.weights = copy_of(survey_.basis.weights, "basis");
    plan_.tickets = engine_.temporary<std::uint32_t>(1, "scratch");
    make_chunks(cut_blocks(engine_, survey_, owners, plan_));
    count_tasks();
    make_groups();
    make_bins();
    sort_tasks();
    list_force_terms();
    finish_levels();
    if (plan_.has_owners()) divide_among_owners(engine_, plan_);
  }

 private:
  template <class T>
  Table<T> table_of(const Array<T>& values, std::string_view name) {
    return {engine_, values, name};
  }
  template <class T>
  Table<T> copy_of(const std::vector<T>& values, std::string_view name) {
    const Array<T> copy = engine_.array<T>(values.size());
    std::ranges::copy(values, copy.begin());
    return table_of(copy, name);
  }

  void make_chunks(const BlockCuts& cuts) {
    chunk_blocks_ = cuts.chunks;
    const std::vector<Range>& ranges = cuts.chunks;
    const auto start_of = [&](std::size_t chunk) -> std::size_t {
      if (chunk == ranges.size()) return plan_.matrix_size;
      return chunk == 0 ? 0 : problem_.block_offsets[survey_.used_blocks[ranges[chunk].first]];
    };
    blocks_ = engine_.array<Block>(survey_.used_blocks.size());
    homes_.resize(survey_.blocks.size());
    std::int32_t members = 0;
    for (const Range& range : ranges) {
      const std::size_t chunk = plan_.chunks.size();
      plan_.chunks.push_back({{.blocks = static_cast<std::int32_t>(range.count)},
                              {start_of(chunk), start_of(chunk + 1) - start_of(chunk)},
                              std::vector<Piece>(levels_),
                              cuts.owners[chunk]});
      if (chunk > 0 && plan_.chunks[chunk].owner == plan_.chunks[chunk - 1].owner) {
        plan_.chunks[chunk].round = plan_.chunks[chunk - 1].round + 1;
      }
      for (std::size_t i = range.first; i < range.end(); ++i) {
        const int block = survey_.used_blocks[i];
        const Survey::BlockUse& use = survey_.blocks[block];
        const bool a_runs_fastest = use.iatom <= use.jatom;
        homes_[block] = {static_cast<std::int32_t>(i), static_cast<std::uint8_t>(chunk)};
        blocks_[i] = {problem_.block_offsets[block] - static_cast<std::int64_t>(start_of(chunk)),
                      a_runs_fastest ? 1 : survey_.functions_of(use.jatom),
                      a_runs_fastest ? survey_.functions_of(use.iatom) : 1,
                      members,
                      0,
                      use.iatom == use.jatom ? 1.0F : 2.0F};
        members += use.pairs;
      }
    }
    for (const Range& cluster : survey_.clusters) {
      blocks_[cluster.first].cluster_size = static_cast<std::int32_t>(cluster.count);
    }
    for (const Range& blocks : cuts.sections) add_section(blocks);
  }

  void add_section(Range blocks) {
    Range chunks{0, 1};
    for (std::size_t i = blocks.first; i < blocks.end(); ++i) {
      Home& home = homes_[survey_.used_blocks[i]];
      home.section = static_cast<std::uint8_t>(plan_.sections.size());
      if (i == blocks.first) chunks.first = home.chunk;
      chunks.count = home.chunk + 1 - chunks.first;
    }
    plan_.sections.push_back({chunks});
  }

  /// Where one of the problem's blocks is in the plan.
  struct Home {
    std::int32_t index;  // Among the used blocks.
    std::uint8_t chunk;
    std::uint8_t section = 0;
  };
  static_assert(max_chunks <= 256);
  std::int32_t index_in_chunk(Home home) const {
    return home.index - static_cast<std::int32_t>(chunk_blocks_[home.chunk].first);
  }
  Home home_of(std::size_t task) const { return homes_[problem_.tasks.block[task] - problem_.index_base]; }
  int level_of(std::size_t task) const { return problem_.tasks.level[task] - problem_.index_base; }
  std::size_t group_key(std::size_t chunk, std::size_t shells, std::size_t level) const {
    return (chunk * survey_.shells.size() + shells) * levels_ + level;
  }

  void count_tasks() {
    next_pair_.resize(group_key(plan_.chunks.size(), 0, 0));
    next_footprint_.resize(survey_.first_keys.back() + 1);
    for (std::size_t task = 0; task < survey_.tasks.size(); ++task) {
      const auto [place, shells] = survey_.keys[task];
      if (place == Survey::skipped) continue;
      ++next_pair_[group_key(home_of(task).chunk, shells, level_of(task))];
      ++next_footprint_[place];
    }
  }

  static void add_group(Group& group, ChunkPlan& plan) {
    Chunk& chunk = plan.chunk;
    const Shells& shells = group.shells;
    group.first_cartesian = chunk.cartesians;
    chunk.cartesians += std::int64_t{group.pairs} * shells.cartesian_count();
    chunk.pairs += group.pairs;
    ++chunk.groups;
    Chunk::Tier& tier = chunk.tiers[tier_of(shells.degree())];
    tier = {tier.pairs == 0 ? group.first_pair : tier.first_pair, tier.pairs + group.pairs, shells.degree(),
            std::max(tier.power_pairs, (shells.a_max + 1) * (shells.b_max + 1)),
            std::max(tier.cartesians, shells.cartesian_count())};
    Piece& piece = plan.pieces[group.level];
    piece.count += group.pairs;
    for (int added = 0; added <= max_added_degree; ++added) {
      group.first_coefficient[added] = piece.coefficients[added];
      piece.coefficients[added] += std::int64_t{group.pairs} * monomial_count(shells.degree() + added);
    }
  }

  void make_groups() {
    std::vector<Group> groups;
    group_of_key_.resize(next_pair_.size());
    std::int32_t pairs = 0;
    for (std::size_t chunk = 0; chunk < plan_.chunks.size(); ++chunk) {
      plan_.chunks[chunk].chunk.first_group = static_cast<std::int32_t>(groups.size());
      plan_.chunks[chunk].chunk.first_pair = pairs;
      for (std::size_t key = group_key(chunk, 0, 0); key < group_key(chunk + 1, 0, 0); ++key) {
        const std::int32_t count = std::exchange(next_pair_[key], pairs);
        if (count == 0) continue;
        group_of_key_[key] = static_cast<std::int32_t>(groups.size());
        groups.push_back({survey_.shells[key / levels_ % survey_.shells.size()], static_cast<std::int32_t>(chunk),
                          static_cast<std::int32_t>(key % levels_), pairs, count,
                          plan_.levels[key % levels_].lattice.plain_degree});
        add_group(groups.back(), plan_.chunks[chunk]);
        pairs += count;
      }
    }
    plan_.groups = copy_of(groups, "task list");
  }

  void make_bins() {
    counts_to_starts(next_footprint_);
    std::vector<std::int32_t> starts;
    for (std::size_t key = 0; key < next_footprint_.size(); key += 8) starts.push_back(next_footprint_[key]);
    plan_.bin_starts = copy_of(starts, "task list");
  }

  /// Footprints are written all over their table, so each one's index must be known early enough to prefetch it.
  std::vector<std::int32_t> index_footprints() {
    std::vector<std::int32_t> indices(survey_.tasks.size() + lookahead);
    for (std::size_t task = 0; task < survey_.tasks.size(); ++task) {
      const std::int32_t place = survey_.keys[task].place;
      if (place != Survey::skipped) indices[task] = next_footprint_[place]++;
    }
    return indices;
  }

  /// Where sort_range puts each task.
  struct Sorted {
    std::vector<std::int32_t> indices;
    Array<Pair> pairs;
    Array<Footprint> footprints;
    std::vector<std::uint16_t> rank_of_footprint;  // By piece, then by size class.
    std::vector<std::int32_t> block_of_pair;
  };
  /// The sums of one range of tasks, kept apart so that cores share no cache lines.
  struct Tally {
    std::vector<Piece> pieces;  // By chunk and level.
    std::vector<std::array<std::int32_t, 2 * max_angular_momentum + 1>> pairs_by_section_and_degree;
    decltype(Plan::tasks_by_rule_and_degree) counts{};
  };

  /// Levels write to separate parts of the tables. In a long list that is in their order, as CP2K's are, each gets a
  /// core.
  std::vector<Range> independent_ranges() const {
    const std::span<const int> levels = problem_.tasks.level;
    const Workers workers = engine_.workers();
    if (levels.size() < fewest_shared_tasks || workers.cpu + workers.host_only < 2 || !std::ranges::is_sorted(levels)) {
      return {{0, levels.size()}};
    }
    std::vector<Range> ranges;
    for (std::size_t first = 0; first < levels.size(); first = ranges.back().end()) {
      const std::size_t end = std::ranges::upper_bound(levels, levels[first]) - levels.begin();
      ranges.push_back({first, end - first});
    }
    return ranges;
  }

  void sort_tasks() {
    Sorted sorted{index_footprints(), engine_.array<Pair>(survey_.pairs), engine_.array<Footprint>(survey_.pairs),
                  std::vector<std::uint16_t>(survey_.pairs), std::vector<std::int32_t>(survey_.pairs)};
    for (std::size_t level = 0; level < levels_; ++level) {
      plan_.levels[level].layer_weights.resize((problem_.levels[level].npts_local[2] + layer_planes - 1) /
                                               layer_planes);
    }
    const std::vector<Range> ranges = independent_ranges();
    std::vector<Tally> tallies(ranges.size());
    if (ranges.size() == 1) {
      tallies[0] = sort_range(ranges[0], sorted);
    } else {
      Item item(engine_);
      for (std::size_t i = 0; i < ranges.size(); ++i) {
        item.submit<HostTask<SortLevel>>([&, i] { tallies[i] = sort_range(ranges[i], sorted); });
      }
      item.finish().get();
    }
    for (const Tally& tally : tallies) book(tally);
    plan_.footprints = table_of(sorted.footprints, "task list");
    plan_.shapes = copy_of(survey_.shapes.values, "task list");
    order_footprints(sorted.rank_of_footprint);
    list_members(sorted.block_of_pair);
    for (ChunkPlan& chunk : plan_.chunks) {
      chunk.pairs = part_for(chunk, sorted.pairs);
      chunk.footprints = plan_.footprints;
    }
    if (plan_.has_owners()) note_bin_layers(sorted.rank_of_footprint);
  }

  /// Of a table with an entry for each pair, in the order of the chunks.
  template <class T>
  Table<T> part_for(const ChunkPlan& chunk, const Array<T>& values) {
    return table_of(values.slice(chunk.chunk.first_pair, chunk.chunk.pairs), "task list");
  }

  void note_bin_layers(const std::vector<std::uint16_t>& rank_of_footprint) {
    for (std::size_t level = 0; level < levels_; ++level) {
      const Bins& bins = survey_.placements[level].bins();
      for (ChunkPlan& chunk : plan_.chunks) chunk.pieces[level].bin_layers.resize(bins.count[2]);
      const std::int32_t* const starts = &plan_.bin_starts.values[survey_.first_keys[level] / 8];
      const std::size_t layer_bins = std::size_t(bins.count[0]) * bins.count[1];
      for (int layer = 0; layer < bins.count[2]; ++layer) {
        for (std::int32_t i = starts[layer * layer_bins]; i < starts[(layer + 1) * layer_bins]; ++i) {
          plan_.chunks[rank_of_footprint[i] / size_classes / levels_].pieces[level].bin_layers[layer] = true;
        }
      }
    }
  }

  Tally sort_range(Range tasks, Sorted& sorted) {
    auto& [indices, pairs, footprints, rank_of_footprint, block_of_pair] = sorted;
    const Tasks& list = problem_.tasks;
    std::vector<std::int32_t> next_pair = next_pair_;
    Tally tally;
    tally.pieces.resize(plan_.chunks.size() * levels_);
    tally.pairs_by_section_and_degree.resize(plan_.sections.size());
    for (std::size_t task = tasks.first; task < tasks.end(); ++task) {
      const auto [place, shells] = survey_.keys[task];
      if (place == Survey::skipped) continue;
      const Survey::Task& noted = survey_.tasks[task];
      __builtin_prefetch(&footprints[indices[task + lookahead]].cell, 1);
      __builtin_prefetch(&footprints[indices[task + lookahead]].rule, 1);
      const Home home = home_of(task);
      const int level = level_of(task);
      const std::size_t key = group_key(home.chunk, shells, level);
      const std::int32_t pair = next_pair[key]++;
      __builtin_prefetch(pairs.data() + std::min<std::size_t>(pair + 4, pairs.size()), 1);
      const double* const rab = &list.rab[3 * task];
      pairs[pair] = {{rab[0], rab[1], rab[2]}, noted.a, noted.b, index_in_chunk(home), group_of_key_[key]};
      block_of_pair[pair] = home.index;

      Placement& placement = survey_.placements[level];
      const double exponent = survey_.basis.primitives[noted.a].exponent + survey_.basis.primitives[noted.b].exponent;
      const std::int32_t index = indices[task];
      Footprint& footprint = footprints[index];
      placement.place(noted.location, exponent, list.radius[task], list.border_mask[task], footprint);
      footprint.group = group_of_key_[key];
      footprint.pair = pair;
      footprint.section = home.section;
      footprint.degree = static_cast<std::uint8_t>(survey_.shells[shells].degree());
      const std::size_t piece = home.chunk * levels_ + level;
      const double points = placement.points(list.radius[task], footprint.mask);
      rank_of_footprint[index] = static_cast<std::uint16_t>(piece * size_classes + size_class(points, level));
      add_work(footprint, points, plan_.levels[level], tally.pieces[piece]);
      ++tally.counts[footprint.rule == Rule::stepped ? 0 : 1][footprint.degree];
      ++tally.pairs_by_section_and_degree[home.section][footprint.degree];
    }
    return tally;
  }

  /// A GPU integrates a piece's large tasks first, so that its warps end together. A core gains more from neighbours.
  int size_class(double points, int level) const {
    if (!has_gpus_) return 0;
    const Work& work = survey_.level_work[level];
    const double of_mean = points * work.tasks / work.points;
    if (of_mean > min_large) return 0;
    return of_mean > min_middling ? 1 : 2;
  }

  static void add_work(const Footprint& footprint, double points, LevelPlan& level, Piece& piece) {
    piece.work += {1, points, points * footprint.degree};
    piece.variety.add(footprint);
    const std::size_t layer = footprint.cell[2] / layer_planes;
    if (layer < level.layer_weights.size()) level.layer_weights[layer] += points;
  }

  void book(const Tally& tally) {
    for (std::size_t i = 0; i < tally.pieces.size(); ++i) {
      Piece& piece = plan_.chunks[i / levels_].pieces[i % levels_];
      piece.work += tally.pieces[i].work;
      piece.variety.add(tally.pieces[i].variety);
      plan_.levels[i % levels_].variety.add(piece.variety);
    }
    for (std::size_t i = 0; i < plan_.sections.size(); ++i) {
      for (int degree = 0; degree <= 2 * max_angular_momentum; ++degree) {
        const double pairs = tally.pairs_by_section_and_degree[i][degree];
        plan_.sections[i].pairs += pairs;
        for (int added = 0; added <= max_added_degree; ++added) {
          plan_.sections[i].coefficients[added] += pairs * monomial_count(degree + added);
        }
      }
    }
    for (std::size_t rule = 0; rule < tally.counts.size(); ++rule) {
      auto& counts = plan_.tasks_by_rule_and_degree[rule];
      std::ranges::transform(counts, tally.counts[rule], counts.begin(), std::plus{});
    }
  }

  void order_footprints(const std::vector<std::uint16_t>& rank_of_footprint) {
    std::vector<std::int32_t> next(plan_.chunks.size() * levels_ * size_classes);
    for (const std::uint16_t rank : rank_of_footprint) ++next[rank];
    counts_to_starts(next);
    for (std::size_t i = 0; i < plan_.chunks.size() * levels_; ++i) {
      ChunkPlan& chunk = plan_.chunks[i / levels_];
      chunk.pieces[i % levels_].first = next[i * size_classes] - chunk.chunk.first_pair;
    }
    const Array<std::int32_t> order = engine_.array<std::int32_t>(survey_.pairs);
    for (std::size_t i = 0; i < order.size(); ++i) order[next[rank_of_footprint[i]]++] = static_cast<std::int32_t>(i);
    for (ChunkPlan& chunk : plan_.chunks) chunk.order = part_for(chunk, order);
  }

  void list_members(const std::vector<std::int32_t>& block_of_pair) {
    const Array<std::int32_t> members = engine_.array<std::int32_t>(survey_.pairs);
    for (std::size_t pair = 0; pair < members.size(); ++pair) {
      Block& block = blocks_[block_of_pair[pair]];
      members[block.first_member + block.members++] = static_cast<std::int32_t>(pair);
    }
    for (std::size_t i = 0; i < plan_.chunks.size(); ++i) {
      ChunkPlan& chunk = plan_.chunks[i];
      const Array<Block> blocks = blocks_.slice(chunk_blocks_[i].first, chunk_blocks_[i].count);
      for (Block& block : blocks) block.first_member -= chunk.chunk.first_pair;
      chunk.blocks = table_of(blocks, "task list");
      chunk.members = part_for(chunk, members);
    }
  }

  void list_force_terms() {
    std::vector<std::int64_t> next(plan_.atoms + 1);
    for (const int block : survey_.used_blocks) {
      ++next[survey_.blocks[block].iatom];
      ++next[survey_.blocks[block].jatom];
    }
    counts_to_starts(next);
    plan_.first_terms = copy_of(next, "task list");
    const Array<ForceTerm> terms = engine_.array<ForceTerm>(2 * survey_.used_blocks.size());
    for (const int block : survey_.used_blocks) {
      const Home home = homes_[block];
      const std::int32_t first = 2 * index_in_chunk(home);
      terms[next[survey_.blocks[block].iatom]++] = {home.chunk, first};
      terms[next[survey_.blocks[block].jatom]++] = {home.chunk, first + 1};
    }
    plan_.terms = table_of(terms, "task list");
  }

  /// A task's work was booked to the layer of its centre, but spreads over those around it.
  static void spread_weights(LevelPlan& level) {
    const std::vector<double> booked = level.layer_weights;
    const int count = static_cast<int>(booked.size());
    const int reach = std::min(level.bins.extent[2] / (2 * layer_planes), count / 2);
    for (int layer = 0; layer < count; ++layer) {
      level.layer_weights[layer] = static_cast<double>(level.lattice.plane_size()) + 1;
      for (int step = -reach; step <= reach; ++step) level.layer_weights[layer] += booked[wrap(layer + step, count)];
    }
    const double whole = std::accumulate(level.layer_weights.begin(), level.layer_weights.end(), 0.0);
    for (double& weight : level.layer_weights) weight /= whole;
  }

  void finish_levels() {
    int degree = 0;
    for (const Group& group : plan_.groups.values) degree = std::max(degree, group.shells.degree());
    std::vector<double> transforms;
    for (std::size_t index = 0; index < levels_; ++index) {
      const Placement& placement = survey_.placements[index];
      LevelPlan& level = plan_.levels[index];
      level.lattice = placement.lattice();
      level.bins = placement.bins();
      level.bins.first = survey_.first_keys[index] / 8;
      spread_weights(level);
      if (!problem_.orthorhombic) placement.add_transforms(degree + max_added_degree, transforms);
    }
    plan_.transform_size = problem_.orthorhombic ? 0 : transform_start(degree + max_added_degree + 1);
    plan_.transforms = copy_of(transforms, "task list");
  }

  Engine& engine_;
  const Problem& problem_;
  Plan& plan_;
  Survey& survey_;
  std::size_t levels_;
  bool has_gpus_ = engine_.workers().cuda > 0;
  Array<Block> blocks_;
  std::vector<Range> chunk_blocks_;
  std::vector<Home> homes_;  // Of the problem's blocks.
  std::vector<std::int32_t> next_pair_;
  std::vector<std::int32_t> group_of_key_;
  std::vector<std::int32_t> next_footprint_;
};

}  // namespace

Plan::Plan(Engine& engine, Survey&& survey, std::optional<std::size_t> owner_count) {
  Planner(engine, survey, *this).run(owner_count);
}

Plan::Plan(Engine& engine, const Problem& problem, std::optional<std::size_t> owner_count)
    : Plan(engine, Survey(engine, problem), owner_count) {}

Cost Plan::cost(int added_degree) const {
  auto values = static_cast<double>(matrix_size);
  Cost total;
  for (const LevelPlan& level : levels) {
    total = total + level.work.cost(added_degree);
    values += static_cast<double>(level.lattice.size());
  }
  return total + Cost::of_bytes(24 * values) + Cost::of_link(8 * values);
}

}  // namespace ewald::grid
