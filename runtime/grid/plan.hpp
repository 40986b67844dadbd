// A task list, checked and sorted into the tables that the codelets read.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codelets/grid/footprint.hpp"
#include "codelets/grid/forces.hpp"
#include "codelets/grid/pairs.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/grid/problem.hpp"

namespace ewald::grid {

/// Stays on a device for as long as its plan lives.
template <class T>
struct Table {
  Array<T> values;
  Buffer<const T> buffer;
};

struct LevelPlan {
  Lattice lattice{};
  Bins bins{};
  Work work;
  Variety variety;
  std::vector<double> layer_weights;  // The part of the work in each layer_planes planes.
};

/// The tasks of one chunk on one level.
struct Piece {
  std::int32_t first = 0;  // In Plan::order.
  std::int32_t count = 0;
  Variety variety;
  Work work;
  std::array<std::int64_t, max_added_degree + 1> coefficients{};  // By the degree that a call adds.
};

struct ChunkPlan {
  Chunk chunk;
  Range matrix;  // The chunks' parts follow each other without gaps.
  std::vector<Piece> pieces;
};

/// A shorter list is sorted before other cores would have woken.
inline constexpr std::size_t fewest_shared_tasks = 50'000;

struct Survey;

struct Plan {
  Plan(Engine& engine, Survey&& survey);
  /// Throws InputError.
  Plan(Engine& engine, const Problem& problem);

  /// Of a call that adds this degree, with its copies.
  Cost cost(int added_degree) const;

  std::size_t atoms = 0;
  std::size_t matrix_size = 0;
  std::int32_t transform_size = 0;
  std::array<std::array<std::int64_t, 2 * max_angular_momentum + 1>, 2> tasks_by_rule_and_degree{};
  std::vector<LevelPlan> levels;
  std::vector<ChunkPlan> chunks;
  /// Ranges of chunks whose polynomials fit the budget in any call. Unlike the chunks, the problem alone fixes them.
  std::vector<Range> sections;
  double coefficient_budget = 0;  // Values of polynomials or moments that a call may hold at once.

  Table<Primitive> primitives;
  Table<std::int32_t> starts;
  Table<Weight> weights;
  Table<double> transforms;
  Table<Block> blocks;
  Table<Group> groups;
  Table<Pair> pairs;            // By chunk, shells and level.
  Table<std::int32_t> members;  // Pairs by block.
  Table<std::int64_t> first_terms;
  Table<ForceTerm> terms;

  Table<Footprint> footprints;  // By level and place.
  Table<std::int32_t> bin_starts;
  Table<std::int32_t> order;  // Footprints by chunk, level, size class (with GPUs) and place.
  Table<std::int32_t> shapes;
};

}  // namespace ewald::grid
