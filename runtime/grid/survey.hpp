// The first pass over a problem: it checks every task, and notes what the plan's sorts need.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "codelets/grid/footprint.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/grid/basis_tables.hpp"
#include "runtime/grid/placement.hpp"
#include "runtime/grid/problem.hpp"

namespace ewald::grid {

struct Survey {
  static constexpr std::int32_t skipped = -1;
  /// What a task is sorted by. It is apart from the rest, so that counting reads less.
  struct Keys {
    std::int32_t place;  // Counted through all levels, or `skipped`.
    std::int32_t shells;
  };
  struct Task {
    std::int32_t a, b;
    Location location;
  };
  struct BlockUse {
    int iatom = -1;  // Negative for a block without tasks.
    int jatom = -1;
    std::int32_t pairs = 0;
    std::int64_t size = 0;
    double points = 0;
    double coefficients = 0;  // Of its pairs' polynomials, in the call that adds the most to their degree.
    double results = 0;       // Values that a GPU keeps between Hab's two steps; also measures the matrix stages' work.
  };

  /// Throws InputError.
  Survey(Engine& engine, const Problem& problem);

  int functions_of(int atom) const { return basis.kinds[problem.kinds[atom] - problem.index_base].functions; }

  const Problem& problem;
  BasisTables basis;
  std::vector<Shells> shells;  // Every combination of two sets, by rising degree.
  std::vector<Placement> placements;
  ShapeTables shapes;
  std::vector<std::int32_t> first_keys;  // Of each level, and the end.
  std::vector<Work> level_work;
  Array<Task> tasks;  // From the pool, to spare the page faults of each new list.
  Array<Keys> keys;
  std::vector<BlockUse> blocks;
  std::vector<std::int32_t> used_blocks;  // Those with pairs, by rising offset.
  std::vector<Range> clusters;            // Of used blocks that share elements; as a rule, each is by itself.
  std::size_t pairs = 0;
  std::size_t matrix_size = 0;

 private:
  struct Factor;
  void check_sizes() const;
  std::vector<std::int32_t> list_shells();
  void add_task(std::size_t task, const std::vector<std::int32_t>& shells_by_ranges);
  void locate_task(std::size_t task);
  Factor factor_of(std::size_t task, bool second) const;
  BlockUse& use_block(std::size_t task, int iatom, int jatom);
  void order_blocks();
};

}  // namespace ewald::grid
