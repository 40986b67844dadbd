#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "codelets/refine/boxes.hpp"
#include "runtime/refine/peaks.hpp"

namespace ewald::refine {

struct Box {
  model::Miller hkl;
  diffraction::Shoebox place;
  std::size_t first_pixel;
  double x, y;           // Where its reflection was predicted on the panel.
  double noise;          // The variance of a pixel without the peak.
  double signal, sigma;  // Photons above the background.
  int row = -1;          // Of the reference.
  bool is_free = false;

  std::size_t pixels() const { return static_cast<std::size_t>(place.n_fast) * place.n_slow; }
};

/// Of one crystal on one frame. No pixel is trusted in two boxes.
struct Shoeboxes {
  std::vector<Box> boxes;
  Array<BoxPixel> pixels;  // Copies share them.
  double read_noise = 0;

  std::span<const BoxPixel> pixels_of(const Box& box) const {
    return pixels.span().subspan(box.first_pixel, box.pixels());
  }
  /// A copy of the boxes that `keeps`, with only their pixels.
  Shoeboxes selected(Engine& engine, const auto& keeps) const {
    Shoeboxes kept{.read_noise = read_noise};
    std::ranges::copy_if(boxes, std::back_inserter(kept.boxes), keeps);
    std::size_t count = 0;
    for (const Box& box : kept.boxes) count += box.pixels();
    kept.pixels = engine.array<BoxPixel>(count);
    std::size_t next = 0;
    for (Box& box : kept.boxes) {
      std::ranges::copy(pixels_of(box), &kept.pixels[next]);
      box.first_pixel = next;
      next += box.pixels();
    }
    return kept;
  }
};

/// Holds a frame, which it decodes for its first cut.
class FrameCutter {
 public:
  FrameCutter(Engine& engine, const bragg::Integrator& decoder, bragg::Frame frame)
      : engine_(&engine), decoder_(&decoder), detector_(frame.detector), frame_(std::move(frame)) {}

  /// Cuts a box around each of `own`, unless it has too little background, a saturated pixel or under three quarters of
  /// its peak on trusted ones. `others` only keep their pixels to themselves. Waits. Throws InputError.
  Shoeboxes cut(std::span<const Peak> own, std::span<const Peak> others, const Settings& settings);

 private:
  Engine* engine_;
  const bragg::Integrator* decoder_;
  std::shared_ptr<const model::Detector> detector_;
  bragg::Frame frame_;
  bragg::Integrator::Photons photons_;
};

}  // namespace ewald::refine
