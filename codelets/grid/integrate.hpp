#pragma once

#include <algorithm>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/grid/footprint.hpp"

namespace ewald::grid {

/// The moments of one level's padded potential under the Gaussians of one chunk.
struct Integrate {
  static constexpr char name[] = "grid.integrate";
  struct Params {
    Lattice lattice;
    std::int32_t first;  // In `order`, which lists footprints so that neighbours follow each other.
    std::int32_t count;
    std::int32_t added_degree;
    Variety variety;
    Work work;
  };
  /// One warp sums a whole task, so a few tasks take a GPU as long as thousands.
  static Cost cost(const Params& params) {
    const Cost busy = params.work.cost(params.added_degree);
    constexpr double warps_of_gpu = 2000;
    // The loops for any degree keep their sums in memory, not in registers.
    const double slowdown = params.variety.degree + params.added_degree > max_unrolled_degree ? 10 : 1;
    const double in_one_warp = busy.cuda / std::max(params.work.tasks, 1.0) * warps_of_gpu * slowdown;
    return Cost::in_doubles(busy.cpu, std::max(busy.cuda, in_one_warp));
  }
  /// `tickets` has one element.
  static void cpu(const Params& params, In<std::int32_t> order, In<Footprint> footprints, In<std::int32_t> shapes,
                  In<Group> groups, In<double> padded, Out<double> moments, Scratch<std::uint32_t> tickets);
  static void cuda(Stream stream, const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                   In<std::int32_t> shapes, In<Group> groups, In<double> padded, Out<double> moments,
                   Scratch<std::uint32_t> tickets);
};

}  // namespace ewald::grid
