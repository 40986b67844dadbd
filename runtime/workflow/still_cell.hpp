#pragma once

#include <map>
#include <optional>
#include <vector>

#include "runtime/workflow/frame_series.hpp"
#include "runtime/workflow/merging.hpp"

namespace ewald::workflow {

/// The cell of stills whose lattice only looks symmetric. Each takes one of its nearly equal settings at random, so a
/// common cell shows only once the intensities have told them apart. This keeps the spots of some stills until then.
class StillCell {
 public:
  void offer(std::size_t index, const bragg::FrameResult& result);
  /// In the space group and the indexing of the merge. Nothing if the fit fails.
  std::optional<model::UnitCell> refine(Engine& engine, const FrameSeries& series, const Merged& merged) const;

 private:
  std::map<std::size_t, std::vector<bragg::Spot>> spots_;  // By the frame's index.
};

}  // namespace ewald::workflow
