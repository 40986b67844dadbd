// One core's piece of a long copy between a caller's pageable memory and the pinned memory of a GPU's link. They
// write past the core's caches, where nothing will read these values and the link would have to fetch them.
#pragma once

#include <cstddef>
#include <span>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald {

struct GatherPiece {
  static constexpr char name[] = "transfer.gather_piece";
  using Params = std::span<const double>;
  static Cost cost(const Params& source) { return Cost::of_bytes(2.0 * static_cast<double>(source.size_bytes())); }
  static void cpu(const Params& source, Out<double> piece);
};

struct ScatterPiece {
  static constexpr char name[] = "transfer.scatter_piece";
  struct Params {
    std::span<double> target;
    std::size_t first;  // Of the piece within the whole.
  };
  static Cost cost(const Params& params) { return GatherPiece::cost(params.target); }
  static void cpu(const Params& params, In<double> whole);
};

}  // namespace ewald
