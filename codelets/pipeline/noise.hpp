#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::pipeline {

/// What a detector records of an expected image: background, photon noise, read noise, gaps and saturation. A pixel's
/// random numbers are a function of the seed, the frame and its own place, and of nothing else.
struct Noise {
  static constexpr char name[] = "pipeline.noise";
  static constexpr std::int32_t largest_saturation = 16'000'000;  // Whole numbers that a float holds.
  struct Params {
    std::uint32_t seed, frame;
    float background_scale;
    float read_noise;  // Photons, r.m.s.
    /// The trusted values. A gap gets `least` − 1, and a saturated pixel `most` + 1.
    std::int32_t least, most;
  };
  static Cost cost(const Params& /*unused*/, std::size_t pixels, std::size_t /*unused*/, std::size_t /*unused*/) {
    return Cost{5e-9, 2e-11} * static_cast<double>(pixels);
  }

  /// `image` and `background` are expected photons. A negative background marks a gap.
  static void cpu(const Params& params, In<double> image, In<float> background, Out<std::int32_t> pixels);
  static void cuda(Stream stream, const Params& params, In<double> image, In<float> background,
                   Out<std::int32_t> pixels);
};

}  // namespace ewald::pipeline
