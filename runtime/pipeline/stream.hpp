// Frames from simulation through integration, each on one device from start to end.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "runtime/bragg/bragg.hpp"
#include "runtime/pipeline/beamline.hpp"

namespace ewald::pipeline {

struct Observation {
  bragg::Hkl hkl;
  float intensity, sigma, background, rlp, partiality, dpsi;
};

/// All that is kept of a frame. Its parts are plain values, which can go to another process.
struct FrameRecord {
  struct Crystal {
    Mat3 axes;
    std::uint32_t observations;
  };
  std::size_t frame = 0;  // From 0.
  std::size_t spots = 0;
  std::vector<Crystal> crystals;
  std::vector<Observation> observations;
  std::vector<std::uint8_t> chunk;  // The pixels in bitshuffle-LZ4, if they were asked for.
};

/// What processing is told of the sample, as a user would tell it.
struct Known {
  model::UnitCell cell;
  model::SpaceGroup space_group;
  double d_min;

  bragg::Settings integration() const { return {.d_min = d_min, .known_cell = bragg::KnownCell{cell, space_group, 1}}; }
};

/// Makes and processes these frames, with a bounded number under way. Calls `receive` on the caller's thread, in
/// their order. Waits.
void stream_frames(Engine& engine, const Beamline& beamline, const Known& known, std::span<const std::size_t> frames,
                   bool keeps_pixels, const std::function<void(const FrameRecord&)>& receive);

}  // namespace ewald::pipeline
