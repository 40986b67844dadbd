#include "runtime/grid/survey.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "codelets/grid/hab.hpp"
#include "runtime/grid/refuse.hpp"

namespace ewald::grid {
namespace {

constexpr std::size_t batch = 256;
constexpr std::size_t max_entries = 500'000'000;

/// An entry of an array of indices, counted from 0.
inline int checked_index(std::span<const int> indices, std::size_t i, int base, std::size_t count, const char* name,
                         const char* things) {
  const std::int64_t index = std::int64_t{indices[i]} - base;
  if (static_cast<std::uint64_t>(index) >= count) {
    refuse("{}[{}] is {}, but there are {} {}, counted from {}", name, i, indices[i], count, things, base);
  }
  return static_cast<int>(index);
}

}  // namespace

struct Survey::Factor {
  int atom;
  int primitive;
  int range;
};

Survey::Survey(Engine& engine, const Problem& problem) : problem(problem), basis(problem.basis_sets) {
  check_sizes();
  for (std::size_t atom = 0; atom < problem.kinds.size(); ++atom) {
    checked_index(problem.kinds, atom, problem.index_base, basis.kinds.size(), "atoms/kind", "basis sets");
    for (int axis = 0; axis < 3; ++axis) {
      const double position = problem.positions[3 * atom + axis];
      if (!std::isfinite(position)) refuse("atoms/position[{}][{}] is {}, but must be finite", atom, axis, position);
    }
  }
  first_keys.push_back(0);
  for (const Level& level : problem.levels) {
    placements.emplace_back(level, placements.size(), problem.orthorhombic, problem.tasks.level.size());
    first_keys.push_back(first_keys.back() + static_cast<std::int32_t>(placements.back().key_count()));
  }
  level_work.resize(problem.levels.size());
  blocks.resize(problem.block_offsets.size());
  tasks = engine.array<Task>(problem.tasks.level.size());
  keys = engine.array<Keys>(tasks.size());
  const std::vector<std::int32_t> shells_by_ranges = list_shells();
  // Two short loops let the processor overlap the long chains of neighbouring tasks.
  for (std::size_t first = 0; first < tasks.size(); first += batch) {
    const std::size_t end = std::min(first + batch, tasks.size());
    for (std::size_t task = first; task < end; ++task) add_task(task, shells_by_ranges);
    for (std::size_t task = first; task < end; ++task) locate_task(task);
  }
  order_blocks();
}

void Survey::check_sizes() const {
  const auto check = [](const char* name, std::size_t size, std::size_t expected) {
    if (size != expected) refuse("{} has {} values, but must have {}", name, size, expected);
  };
  const auto limit = [](const char* things, std::size_t count, std::size_t most) {
    if (count > most) refuse("there are {} {}, but the limit is {}", count, things, most);
  };
  const Tasks& list = problem.tasks;
  const std::size_t count = list.level.size();
  limit("levels", problem.levels.size(), max_levels);
  limit("tasks", count, max_entries);
  limit("atoms", problem.kinds.size(), max_entries);
  limit("blocks", problem.block_offsets.size(), max_entries);
  check("atoms/position", problem.positions.size(), 3 * problem.kinds.size());
  check("tasks/block", list.block.size(), count);
  check("tasks/iatom", list.iatom.size(), count);
  check("tasks/iset", list.iset.size(), count);
  check("tasks/ipgf", list.ipgf.size(), count);
  check("tasks/jatom", list.jatom.size(), count);
  check("tasks/jset", list.jset.size(), count);
  check("tasks/jpgf", list.jpgf.size(), count);
  check("tasks/border_mask", list.border_mask.size(), count);
  check("tasks/radius", list.radius.size(), count);
  check("tasks/rab", list.rab.size(), 3 * count);
}

std::vector<std::int32_t> Survey::list_shells() {
  const std::size_t count = basis.ranges.size();
  const auto shells_of = [&](std::size_t both) {
    const BasisTables::DegreeRange a = basis.ranges[both / count];
    const BasisTables::DegreeRange b = basis.ranges[both % count];
    return Shells{a.lmin, a.lmax, b.lmin, b.lmax};
  };
  std::vector<std::size_t> by_degree(count * count);
  std::iota(by_degree.begin(), by_degree.end(), 0);
  std::ranges::stable_sort(by_degree, {}, [&](std::size_t both) { return shells_of(both).degree(); });
  std::vector<std::int32_t> shells_by_ranges(by_degree.size());
  for (const std::size_t both : by_degree) {
    shells_by_ranges[both] = static_cast<std::int32_t>(shells.size());
    shells.push_back(shells_of(both));
  }
  return shells_by_ranges;
}

inline Survey::Factor Survey::factor_of(std::size_t task, bool second) const {
  const Tasks& list = problem.tasks;
  const int base = problem.index_base;
  const int atom = checked_index(second ? list.jatom : list.iatom, task, base, problem.kinds.size(),
                                 second ? "tasks/jatom" : "tasks/iatom", "atoms");
  const BasisTables::Kind& kind = basis.kinds[problem.kinds[atom] - base];
  const int index = checked_index(second ? list.jset : list.iset, task, base, kind.sets,
                                  second ? "tasks/jset" : "tasks/iset", "sets in that atom's basis");
  const BasisTables::Set& set = basis.sets[kind.first_set + index];
  const int exponent = checked_index(second ? list.jpgf : list.ipgf, task, base, set.primitives,
                                     second ? "tasks/jpgf" : "tasks/ipgf", "exponents in that set");
  return {atom, set.first_primitive + exponent, set.range};
}

inline Survey::BlockUse& Survey::use_block(std::size_t task, int iatom, int jatom) {
  const int base = problem.index_base;
  BlockUse& use = blocks[checked_index(problem.tasks.block, task, base, blocks.size(), "tasks/block", "blocks")];
  if (use.iatom < 0) use = {iatom, jatom, 0, std::int64_t{functions_of(iatom)} * functions_of(jatom)};
  if (use.iatom != iatom || use.jatom != jatom) {
    refuse("tasks/block[{}] is {} with iatom {} and jatom {}, but an earlier task gives that block the atoms {} and {}",
           task, problem.tasks.block[task], iatom + base, jatom + base, use.iatom + base, use.jatom + base);
  }
  return use;
}

inline void Survey::locate_task(std::size_t task) {
  if (keys[task].place == skipped) return;
  const Tasks& list = problem.tasks;
  Placement& placement = placements[list.level[task] - problem.index_base];
  keys[task].place += placement.locate(tasks[task].location, list.radius[task], list.border_mask[task], task, shapes);
}

inline void Survey::add_task(std::size_t task, const std::vector<std::int32_t>& shells_by_ranges) {
  const Tasks& list = problem.tasks;
  const int level = checked_index(list.level, task, problem.index_base, placements.size(), "tasks/level", "levels");
  const Factor a = factor_of(task, false);
  const Factor b = factor_of(task, true);
  BlockUse& block = use_block(task, a.atom, b.atom);
  const int mask = list.border_mask[task];
  const double radius = list.radius[task];
  const double beta = basis.primitives[b.primitive].exponent;
  const double exponent = basis.primitives[a.primitive].exponent + beta;
  const double towards_b = beta / exponent;
  Task& noted = tasks[task];
  if (mask < 0 || mask > 63) refuse("tasks/border_mask[{}] is {}, but must be 0 to 63", task, mask);
  if (!(radius >= 0) || std::isinf(radius)) {
    refuse("tasks/radius[{}] is {}, but must be finite and not negative", task, radius);
  }
  if (!(exponent > 0)) refuse("the two exponents (zet) of task {} add up to {}, but must be positive", task, exponent);
  for (int axis = 0; axis < 3; ++axis) {
    const double rab = list.rab[3 * task + axis];
    if (!std::isfinite(rab)) refuse("tasks/rab[{}][{}] is {}, but must be finite", task, axis, rab);
    noted.location.centre[axis] = problem.positions[std::size_t{3} * a.atom + axis] + towards_b * rab;
  }

  const Placement& placement = placements[level];
  noted.a = a.primitive;
  noted.b = b.primitive;
  const Keys key = keys[task] = {placement.skips(radius) ? skipped : first_keys[level],
                                 shells_by_ranges[a.range * basis.ranges.size() + b.range]};
  if (key.place == skipped) return;
  const Shells& own = shells[key.shells];
  const double points = placement.points(radius, mask);
  level_work[level] += {1, points, points * own.degree()};
  block.points += points;
  block.coefficients += monomial_count(own.degree() + max_added_degree);
  block.results += own.cartesian_count() + Hab::gradient_values;
  ++block.pairs;
  ++pairs;
}

void Survey::order_blocks() {
  const std::span<const int> offsets = problem.block_offsets;
  const std::size_t room = problem.matrix_size.value_or(std::numeric_limits<std::int64_t>::max());
  for (std::size_t block = 0; block < blocks.size(); ++block) {
    if (offsets[block] < 0) refuse("blocks/offset[{}] is {}, but must not be negative", block, offsets[block]);
    const auto end = static_cast<std::size_t>(offsets[block] + blocks[block].size);
    if (end > room) {
      refuse("blocks/offset[{}] is {} and that block has {} values, so it ends past the {} of blocks/pab", block,
             offsets[block], blocks[block].size, room);
    }
    if (blocks[block].iatom >= 0) matrix_size = std::max(matrix_size, end);
    if (blocks[block].pairs > 0) used_blocks.push_back(static_cast<std::int32_t>(block));
  }
  matrix_size = problem.matrix_size.value_or(matrix_size);
  const auto place_of = [&](int block) { return std::pair{offsets[block], blocks[block].size}; };
  if (!std::ranges::is_sorted(used_blocks, {}, place_of)) std::ranges::stable_sort(used_blocks, {}, place_of);
  clusters.reserve(used_blocks.size());
  std::int64_t end = 0;
  for (std::size_t i = 0; i < used_blocks.size(); ++i) {
    const int block = used_blocks[i];
    if (offsets[block] >= end) clusters.push_back({i, 0});
    ++clusters.back().count;
    end = std::max(end, offsets[block] + blocks[block].size);
  }
}

}  // namespace ewald::grid
