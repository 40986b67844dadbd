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
    std::int32_t first_plane = 0;  // With which the potential starts. After the last stored plane, it goes on with 0.
  };
  /// One warp sums a whole task, so a few tasks take a GPU as long as thousands.
  static Cost cost(const Params& params) {
    const Cost busy = params.work.cost(params.added_degree);
    constexpr double warps_of_gpu = 2000;  // Roughly, like the whole estimate; the launch asks the device.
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

/// Integrate on a few levels in one task, for a GPU that has a part of a call. Fewer tasks matter there, since one
/// thread submits those of all GPUs. The potentials are not padded, which only a core gains from, and may lack the
/// planes that no task reads.
struct IntegrateSlabs {
  static constexpr char name[] = "grid.integrate_slabs";
  static constexpr int max_slabs = 4;
  struct Params {
    Integrate::Params slabs[max_slabs];
    std::size_t count = 0;
  };
  static Cost cost(const Params& params) {
    Cost sum;
    for (std::size_t i = 0; i < params.count; ++i) sum = sum + Integrate::cost(params.slabs[i]);
    return sum;
  }
  /// Each slab has two potentials: its planes from `first_plane` on, and those from plane 0 on if it wraps.
  /// `pab` is not read. Naming it here has it on the GPU by the time that Hab needs it.
  static void cpu(const Params& params, In<std::int32_t> order, In<Footprint> footprints, In<std::int32_t> shapes,
                  In<Group> groups, Many<In<double>> potentials, Many<Out<double>> moments, In<double> pab,
                  Scratch<std::uint32_t> tickets);
  static void cuda(Stream stream, const Params& params, In<std::int32_t> order, In<Footprint> footprints,
                   In<std::int32_t> shapes, In<Group> groups, Many<In<double>> potentials, Many<Out<double>> moments,
                   In<double> pab, Scratch<std::uint32_t> tickets);
};

}  // namespace ewald::grid
