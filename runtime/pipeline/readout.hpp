// From the photons that a detector expects to the pixels that it records.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/engine/item.hpp"
#include "runtime/model/detector.hpp"

namespace ewald::pipeline {

struct Readout {
  static constexpr int max_saturation = 16'000'000;
  static constexpr double max_spread_px = 5;

  int seed = 1;
  double point_spread_um = 0;     // Gaussian, r.m.s. each way.
  double read_noise_photons = 0;  // Gaussian, r.m.s.
  int saturation_photons = 1'000'000;

  /// Throws InputError, naming the key.
  void validate(double pixel_size_mm) const;
  /// Sets the trusted range. A blind pixel is one below it, and a saturated one is one above it.
  void describe(model::Panel& panel) const;
};

/// In photons, for panels of one size.
struct ExpectedFrame {
  Buffer<const double> diffraction;
  Buffer<const float> background;  // Negative where the detector is blind. It is too smooth for a point spread.
  double background_scale = 1;
};

/// Adds the point spread and the noise to an item. The noise depends only on the seed, the frame's number and the
/// pixel.
void add_readout(Item& item, const Readout& readout, model::Panel panel, std::size_t frame, ExpectedFrame expected,
                 const Buffer<std::int32_t>& pixels);

/// A frame in bitshuffle-LZ4.
class EncodedFrame {
 public:
  EncodedFrame(Item& item, const Buffer<const std::int32_t>& pixels);
  /// Once the item has run: as an HDF5 file holds it.
  std::vector<std::uint8_t> chunk() const;

 private:
  std::size_t pixels_;
  Array<std::uint8_t> slots_;
  Array<std::uint32_t> sizes_;
};

}  // namespace ewald::pipeline
