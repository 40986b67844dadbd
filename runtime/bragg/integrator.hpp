// From detector frames to spots, crystals and integrated reflections, after Jungfraujoch.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "codelets/common/transfer.hpp"
#include "runtime/bragg/frame_source.hpp"
#include "runtime/engine/item.hpp"

namespace ewald::bragg {

/// Keeps the tables of the last few geometries on the devices. Every function is thread-safe. A model or an image that
/// does not fit is that frame's damage, or an InputError from the functions that take just one.
class Integrator {
 public:
  Integrator(Engine& engine, const Settings& settings);

  /// Takes the frames through every stage, without waiting. A GPU works best on 8 or more at once.
  Future<std::vector<FrameResult>> process(std::vector<Frame> frames) const;
  /// The same within the caller's item, whose finish() must call the function that this returns.
  using PendingFrames = std::function<Future<std::vector<FrameResult>>()>;
  PendingFrames add_frames(Item& item, std::vector<Frame> frames) const;

  /// Decoding alone, within the caller's item: photons row by row, or masked_pixel or saturated_pixel. They stay on
  /// their device. Once the item has run, `check` throws DamagedFrame if they are undefined.
  struct Photons {
    Buffer<const std::int32_t> pixels;
    std::function<void()> check;
  };
  Photons add_photons(Item& item, Frame frame) const;

  /// Called on the engine's cores, several at once. It may throw DamagedFrame.
  using Reader = std::function<Frame(std::size_t index)>;
  /// Called on the caller's thread, in order. Returns whether to go on.
  using Receiver = std::function<bool(std::size_t index, const FrameResult& result)>;
  /// Reads and processes the frames, with a bounded number under way. A result never waits for a later frame. Waits.
  /// What the source's `wait_for` throws is rethrown after the results of the frames before.
  void stream(const FrameSource& source, const Receiver& receive) const;
  void stream(std::size_t count, const Reader& read, const Receiver& receive) const { stream({read, count}, receive); }

  /// Integration alone, at the given centres, with the settings' radii or else 4, 6 and 10. The image is in detector
  /// units, in host or device memory, and is lent until the future is ready. Does not wait.
  Future<Array<Measurement>> integrate(const model::Beam& beam, const model::Detector& detector,
                                       const Strided<const std::int32_t>& image,
                                       std::span<const Reflection> centres) const;

  /// The built-in indexing alone. The settings must give a cell. Does not wait.
  Future<std::vector<FoundCrystal>> index(const model::Beam& beam, const model::Detector& detector,
                                          std::span<const Spot> spots) const;

 private:
  class Graph;
  Engine* engine_;
  std::shared_ptr<Graph> graph_;
};

}  // namespace ewald::bragg
