// Polynomials and moments can be a hundred times as large as their tasks, so a call may not hold all of them at once.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/grid/plan.hpp"

namespace ewald::grid {

struct Pass {
  Interval sections;
  Range chunks;  // With owners, the first may also be the last of the pass before.
  double pairs = 0;
};

/// One call's sections in passes. Each pass overwrites the buffers that an owner used in the one before, which also
/// makes it wait for them.
class Passes {
 public:
  Passes(Temporaries& temporaries, const Plan& plan, int added_degree, std::string_view name);

  const std::vector<Pass>& list() const { return passes_; }
  /// The polynomials or moments of a chunk of this pass. The buffer is empty if the chunk has no tasks on the level.
  Buffer<double> buffer(const Pass& pass, std::size_t chunk, std::size_t level);
  /// Those of all levels.
  std::vector<Buffer<double>> buffers(const Pass& pass, std::size_t chunk);

 private:
  struct Slot {
    std::int64_t size = 0;
    Buffer<double> buffer;  // Made at its first use, so that the first tasks are submitted early.
  };
  Slot& slot_of(const Pass& pass, std::size_t chunk, std::size_t level);

  Temporaries& temporaries_;
  const Plan& plan_;
  std::string_view name_;
  std::vector<Pass> passes_;
  std::vector<Slot> slots_;  // By chunk and level. In each pass, an owner uses those of its first chunks.
};

}  // namespace ewald::grid
