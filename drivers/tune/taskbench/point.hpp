#pragma once

#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::taskbench {

/// The finaliser of SplitMix64.
EWALD_HOST_DEVICE inline std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// One task of a graph. It fills its output with consecutive numbers from a hash of its inputs, so that a wrong order
/// or a short copy shows in the result, and then keeps its worker busy until its time is up.
struct Point {
  static constexpr char name[] = "taskbench.point";
  static constexpr std::size_t max_inputs = 8;
  struct Params {
    std::uint64_t number;
    Cost seconds;
  };

  EWALD_HOST_DEVICE static std::uint64_t with_input(std::uint64_t hash, std::uint64_t first, std::uint64_t last) {
    return mixed(mixed(hash + first) + last);
  }

  static Cost cost(const Params& params) { return params.seconds; }
  static void cpu(const Params& params, Many<In<std::uint64_t>> inputs, Out<std::uint64_t> output);
  static void cuda(Stream stream, const Params& params, Many<In<std::uint64_t>> inputs, Out<std::uint64_t> output);
};

}  // namespace ewald::taskbench
