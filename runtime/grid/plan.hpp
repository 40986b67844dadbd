// A task list, checked and sorted into the tables that the codelets read.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "codelets/grid/footprint.hpp"
#include "codelets/grid/forces.hpp"
#include "codelets/grid/pairs.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/grid/problem.hpp"
#include "runtime/grid/temporaries.hpp"

namespace ewald::grid {

/// Stays on a device for as long as its plan lives.
template <class T>
struct Table {
  Table() = default;
  Table(Engine& engine, const Array<T>& array, std::string_view name)
      : values(array), buffer(engine.constant(array, name)) {}

  Array<T> values;
  Buffer<const T> buffer;
};

struct LevelPlan {
  Lattice lattice{};
  Bins bins{};
  Work work;
  Variety variety;
  std::vector<double> layer_weights;  // The part of the work in each layer_planes planes.
  /// What each owner's tasks read of a potential. A range may go on from the last stored plane to the first.
  std::vector<Range> planes_of_owner;

  /// The part of the work on planes that start at a multiple of layer_planes.
  double share_of(Interval planes) const {
    const auto first = layer_weights.begin();
    return std::accumulate(first + planes.lo / layer_planes, first + planes.hi / layer_planes + 1, 0.0);
  }
};

/// The tasks of one chunk on one level.
struct Piece {
  std::int32_t first = 0;  // In its chunk's order.
  std::int32_t count = 0;
  Variety variety;
  Work work;
  std::array<std::int64_t, max_added_degree + 1> coefficients{};  // By the degree that a call adds.
  std::vector<bool> bin_layers{};  // Which layers of bins along z hold its tasks. Empty in a plan without owners.
};

struct ChunkPlan {
  Chunk chunk;
  Range matrix;  // The chunks' parts follow each other without gaps.
  std::vector<Piece> pieces;
  std::size_t owner = 0;  // Rises with the chunks.
  std::size_t round = 0;  // How many chunks its owner has before it.

  Table<Block> blocks{};
  Table<Pair> pairs{};            // By shells and level.
  Table<std::int32_t> members{};  // Pairs by block.
  Table<Footprint> footprints{};  // Those of the whole plan, or with owners a copy of its own.
  Table<std::int32_t> order{};    // Its footprints by level, size class (with GPUs) and place.
};

/// Consecutive blocks whose polynomials fit the budget in any call. Unlike the chunks, the problem alone fixes them.
struct Section {
  Range chunks;  // With owners, the first and the last may have blocks of other sections too.
  double pairs = 0;
  std::array<double, max_added_degree + 1> coefficients{};  // By the degree that a call adds.
};

/// The planes of one level that an owner collocates, with the footprints of those planes and of their halo.
struct Region {
  struct Slab {
    Interval planes{};
    std::vector<bool> needs_chunk;  // Whether collocation there looks at any of that chunk's tasks.
  };
  std::size_t owner;
  std::size_t level;
  std::vector<Slab> slabs{};
  Table<Footprint> footprints{};
  Table<std::int32_t> bin_starts{};  // For this level alone.
};

/// One core sorts a shorter list in less time than it takes to wake the others.
inline constexpr std::size_t fewest_shared_tasks = 50'000;

struct Survey;

struct Plan {
  /// By default, a list that is long enough has an owner for each of the engine's GPUs (owners.hpp).
  Plan(Engine& engine, Survey&& survey, std::optional<std::size_t> owner_count = {});
  /// Throws InputError.
  Plan(Engine& engine, const Problem& problem, std::optional<std::size_t> owner_count = {});

  /// Without owners, the policy places every task.
  bool has_owners() const { return owners > 1; }

  /// Of a call that adds this degree, with its copies.
  Cost cost(int added_degree) const;

  std::size_t atoms = 0;
  std::size_t matrix_size = 0;
  std::int32_t transform_size = 0;
  std::array<std::array<std::int64_t, 2 * max_angular_momentum + 1>, 2> tasks_by_rule_and_degree{};
  std::vector<LevelPlan> levels;
  std::vector<ChunkPlan> chunks;
  std::size_t owners = 1;
  std::vector<Region> regions;  // Only with owners.
  std::vector<Section> sections;
  double coefficient_budget = 0;  // Values of polynomials or moments that a call may hold at once.

  Table<Primitive> primitives;
  Table<std::int32_t> starts;
  Table<Weight> weights;
  Table<double> transforms;
  Table<Group> groups;  // By chunk, shells and level.
  Table<std::int64_t> first_terms;
  Table<ForceTerm> terms;

  Table<Footprint> footprints;  // By level and place.
  Table<std::int32_t> bin_starts;
  Table<std::int32_t> shapes;

  Buffer<std::uint32_t> tickets;                                    // Integration's scratch.
  mutable SpareBuffers spare_of_collocation, spare_of_integration;  // Only with owners.
};

}  // namespace ewald::grid
