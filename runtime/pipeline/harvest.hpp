#pragma once

#include <deque>
#include <vector>

#include "runtime/pipeline/stream.hpp"

namespace ewald::pipeline {

/// What processing found in all the frames.
struct Harvest {
  struct Crystal {
    std::size_t frame;
    FrameRecord::Crystal found;
  };

  /// In the order of the frames.
  void add(const FrameRecord& record);
  /// Waits. Throws InputError if there is nothing to merge.
  bragg::MergeResult merge(Engine& engine, const bragg::MergeSettings& settings) const;

  std::size_t frames = 0, hits = 0, indexed = 0;
  std::vector<Crystal> crystals;  // Those with observations.
  std::deque<Observation> observations;
};

/// Only where the lattice can be indexed in several ways do these hold anything of the truth: its intensities without
/// their anomalous differences, which choose each crystal's indexing and do nothing else.
bragg::MergeSettings merge_settings(const Truth& truth);

}  // namespace ewald::pipeline
