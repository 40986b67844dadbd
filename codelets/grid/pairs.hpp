// A task list as the matrix stages see it: pairs of primitives, in groups that share one control flow.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/view.hpp"
#include "codelets/grid/monomials.hpp"

namespace ewald::grid {

inline constexpr int max_levels = 32;
inline constexpr int max_chunks = 256;

/// One non-zero element of a contraction matrix.
struct Weight {
  double value;
  std::int32_t function;  // Within the atom's whole basis.
  std::int32_t monomial;
};

/// One exponent of one set. Its weights are stored twice, and a table of starts points into both copies.
struct Primitive {
  double exponent;
  std::int32_t by_monomial;  // In the starts: one for each monomial up to the set's degree, and the end.
  std::int32_t by_function;  // One for each function of the set, and the end.
  std::int32_t first_function;
  std::int32_t functions;
};

struct Block {
  std::int64_t offset;  // From the start of its chunk's part of the matrix.
  std::int32_t stride_a;
  std::int32_t stride_b;
  std::int32_t first_member;  // Of its pairs, in its chunk's list of pairs by block.
  std::int32_t members;
  float multiplicity;  // 2 if the block also stands for its mirror image, else 1.
  /// Blocks that share elements follow each other in a *cluster*. Its first block has their number, and the others 0.
  std::int32_t cluster_size;
};

struct Pair {
  double rab[3];
  std::int32_t a;  // Primitives.
  std::int32_t b;
  std::int32_t block;  // Within its chunk.
  std::int32_t group;
};

/// The degrees of both factors.
struct Shells {
  std::int32_t a_min, a_max, b_min, b_max;

  EWALD_HOST_DEVICE int degree() const { return a_max + b_max; }
  EWALD_HOST_DEVICE int a_count() const { return monomial_count(a_max); }
  EWALD_HOST_DEVICE int b_count() const { return monomial_count(b_max); }
  EWALD_HOST_DEVICE int cartesian_count() const { return a_count() * b_count(); }
};

/// Consecutive pairs of one chunk and level with equal shells. A chunk and level have one buffer of polynomials (or
/// of moments), in which each group's follow each other.
struct Group {
  Shells shells;
  std::int32_t chunk;
  std::int32_t level;
  std::int32_t first_pair;
  std::int32_t pairs;
  std::int32_t plain_degree;                             // Of its level's Lattice.
  std::int64_t first_coefficient[max_added_degree + 1];  // By the degree that the call adds.
  std::int64_t first_cartesian;                          // Among the Cartesian matrices of the whole chunk.

  EWALD_HOST_DEVICE std::int64_t coefficients_of(int pair, int added_degree) const {
    return first_coefficient[added_degree] +
           std::int64_t{pair - first_pair} * monomial_count(shells.degree() + added_degree);
  }
  EWALD_HOST_DEVICE std::int64_t cartesian_of(int pair) const {
    return first_cartesian + std::int64_t{pair - first_pair} * shells.cartesian_count();
  }
};

/// A GPU gives a pair 2 threads, 16 or a block, by the tier of its degree.
inline constexpr int tier_count = 3;
constexpr int tier_of(int degree) { return degree <= 2 ? 0 : (degree <= 6 ? 1 : 2); }

/// Consecutive blocks of the matrix with all their pairs, which rise in degree.
struct Chunk {
  struct Tier {
    std::int32_t first_pair = 0;
    std::int32_t pairs = 0;
    std::int32_t degree = 0;       // The largest among its pairs, like the next two.
    std::int32_t power_pairs = 0;  // (a_max + 1)(b_max + 1)
    std::int32_t cartesians = 0;
  };

  std::int32_t blocks = 0;
  std::int32_t first_group = 0;
  std::int32_t groups = 0;
  std::int32_t first_pair = 0;
  std::int32_t pairs = 0;
  std::int64_t cartesians = 0;  // Elements in the Cartesian matrices of all its pairs.
  Tier tiers[tier_count];
};

/// Where the matrix that rewrites monomials of this degree in a level's variables starts, among those for one choice.
EWALD_HOST_DEVICE constexpr int transform_start(int degree) {
  int start = 0;
  for (int l = 0; l < degree; ++l) start += triangle_count(l) * triangle_count(l);
  return start;
}

/// The tables that both matrix stages read. The blocks and the pairs are those of one chunk.
struct PairTables {
  const Primitive* primitives;
  const std::int32_t* starts;
  const Weight* weights;
  const Block* blocks;
  const Group* groups;
  const Pair* pairs;
  const double* transforms;
  std::int32_t transform_size;  // Of one choice of variables, and 0 in an orthorhombic cell. Each level has two.
  std::int32_t first_pair;      // Of the chunk.

  EWALD_HOST_DEVICE const Pair& pair(int index) const { return pairs[index - first_pair]; }
  EWALD_HOST_DEVICE const double* transforms_of(const Group& group, int added_degree) const {
    const int choice = 2 * group.level + (group.shells.degree() + added_degree > group.plain_degree ? 1 : 0);
    return transform_size == 0 ? nullptr : transforms + std::size_t(choice) * transform_size;
  }
};

/// The values of one pair's working memory, apart from its Cartesian matrices: three tables and two polynomials.
EWALD_HOST_DEVICE constexpr int workspace_size(int power_pairs, int table_degree, int polynomial_degree) {
  return 3 * power_pairs * (table_degree + 1) + 2 * monomial_count(polynomial_degree);
}

/// The widest SIMD vector that the grid codelets use, in doubles. Padded rows are multiples of it.
inline constexpr int max_lanes = 8;
/// The most blocks of threads that any GPU runs on the highest tier. Each keeps its Cartesian density in scratch
/// memory.
inline constexpr int max_wide_teams = 384;

/// Scratch memory for one batch of a core's pairs, or for the densities of a GPU's highest tier.
inline std::size_t pair_scratch_size(const Chunk& chunk, int added_degree) {
  std::size_t size = 0;
  for (const Chunk::Tier& tier : chunk.tiers) {
    const int degree = tier.degree + added_degree;
    const std::size_t batch = max_lanes * (1 + workspace_size(tier.power_pairs, degree, degree) + 2 * tier.cartesians);
    if (batch > size) size = batch;
  }
  const Chunk::Tier& wide = chunk.tiers[tier_count - 1];
  const std::size_t teams = wide.pairs < max_wide_teams ? wide.pairs : max_wide_teams;
  return teams * wide.cartesians > size ? teams * wide.cartesians : size;
}

}  // namespace ewald::grid
