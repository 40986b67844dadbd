#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"
#include "codelets/grid/footprint.hpp"

namespace ewald::grid {

/// The numbers that are `own` modulo 2^shift. Taking numbers round-robin, each round has one of them.
struct Residue {
  int own;
  int shift;

  /// Its number in this round.
  EWALD_HOST_DEVICE int in_round(int round) const { return (round << shift) + (own & ((1 << shift) - 1)); }
  /// The first round in which its number is at least this.
  EWALD_HOST_DEVICE int round_from(int number) const {
    return (number >> shift) + (in_round(number >> shift) < number ? 1 : 0);
  }
};

/// Evaluates the polynomials of one level, one buffer for each chunk, on a slab of its planes. Each point gets its
/// terms in an order that the slabs do not change.
///
/// A coarse level has too few planes to keep many workers busy, so its tasks go round-robin to a fixed number of
/// *shares*. Each share has a slab of its own in the output, and the level is their sum.
struct Collocate {
  static constexpr char name[] = "grid.collocate";
  static constexpr int max_shares = 64;
  /// A GPU's tiles start at multiples of this many points along x and y, and of `tile_planes` or a divisor along z.
  static constexpr int tile_side = 8;
  static constexpr int tile_planes = packed_layers * layer_planes;
  /// The order of a point's terms depends on the footprints' indices only modulo this.
  static constexpr int order_period = 256;
  struct Params {
    Lattice lattice;
    Bins bins;
    Interval planes;  // Starts at a multiple of layer_planes.
    Interval shares;
    std::int32_t share_count;  // From share_count_for; a power of two.
    std::int32_t added_degree;
    Variety variety;
    Work work;
    Interval sections{0, max_chunks};  // Those of this pass; the tasks of others are left out.

    EWALD_HOST_DEVICE bool is_first_pass() const { return sections.lo == 0; }
    EWALD_HOST_DEVICE bool is_only_pass() const { return sections.lo == 0 && sections.hi == max_chunks; }
  };
  static Cost cost(const Params& params) {
    return params.work.cost(params.added_degree) + Cost::of_bytes(24.0 * static_cast<double>(output_size(params)));
  }
  static std::size_t slab_size(const Params& params) { return params.lattice.plane_size() * params.planes.size(); }
  static std::size_t output_size(const Params& params) { return slab_size(params) * params.shares.size(); }
  static std::size_t scratch_size(const Params& params) {
    return params.lattice.padded_plane_size() * params.planes.size() + max_lanes;
  }
  /// Each share is zeroed and summed as a whole level, so their number keeps that cost well below the tasks' own.
  static int share_count_for(const Lattice& lattice, const Work& whole) {
    const auto size = static_cast<double>(lattice.size());
    const double most = std::min(
        {2e6 / size, (3 * whole.points + whole.point_degree) / (50 * size), whole.tasks / 4, 1.0 * max_shares});
    return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(most, 1.0))));
  }
  static void cpu(const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints, In<std::int32_t> shapes,
                  In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch, Out<double> slabs);
  static void cuda(Stream stream, const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints,
                   In<std::int32_t> shapes, In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch,
                   Out<double> slabs);
};

/// Every pass but the first, which adds to the slabs.
struct CollocateMore : Collocate {
  static void cpu(const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints, In<std::int32_t> shapes,
                  In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch, InOut<double> slabs) {
    Collocate::cpu(params, bin_starts, footprints, shapes, groups, polynomials, scratch, {slabs.data, slabs.size});
  }
  static void cuda(Stream stream, const Params& params, In<std::int32_t> bin_starts, In<Footprint> footprints,
                   In<std::int32_t> shapes, In<Group> groups, Many<In<double>> polynomials, Scratch<double> scratch,
                   InOut<double> slabs) {
    Collocate::cuda(stream, params, bin_starts, footprints, shapes, groups, polynomials, scratch,
                    {slabs.data, slabs.size});
  }
};

}  // namespace ewald::grid
