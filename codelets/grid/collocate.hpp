#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/grid/footprint.hpp"

namespace ewald::grid {

/// Evaluates the polynomials of one level, one buffer for each chunk, on a slab of its planes. Each point gets its
/// terms in an order that the slabs do not change.
struct Collocate {
  static constexpr char name[] = "grid.collocate";
  struct Params {
    Lattice lattice;
    Bins bins;
    Interval planes;  // Starts at a multiple of layer_planes.
    std::int32_t added_degree;
    std::int32_t shares;  // From shares_for.
    Work work;
  };
  static Cost cost(const Params& params) {
    return params.work.cost(params.added_degree) + Cost::of_bytes(24.0 * static_cast<double>(slab_size(params)));
  }
  static std::size_t slab_size(const Params& params) { return params.lattice.plane_size() * params.planes.size(); }

  /// A coarse level has too few points to fill a GPU, which then deals the tasks out to this many copies of it.
  static int shares_for(const Lattice& lattice, const Work& whole_level) {
    int shares = 1;
    while (lattice.size() * shares < 700'000 && whole_level.tasks > 256.0 * shares) shares *= 2;
    return shares;
  }
  static std::size_t scratch_size(const Params& params) {
    return std::max(params.lattice.padded_plane_size() * params.planes.size() + max_lanes,
                    slab_size(params) * params.shares);
  }
  static void cpu(const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints, In<std::int32_t> shapes,
                  In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch, Out<double> slab);
  static void cuda(Stream stream, const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints,
                   In<std::int32_t> shapes, In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch,
                   Out<double> slab);
};

}  // namespace ewald::grid
