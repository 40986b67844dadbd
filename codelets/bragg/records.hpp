// What the per-frame stages hand to each other. A task takes a batch of frames; each list has a fixed capacity for
// every frame, and its count stays beside it in the FrameState, so that no stage waits for the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "codelets/core/linear.hpp"

namespace ewald::bragg {

/// The working image holds photon counts and these two values, neither of which enters a sum.
inline constexpr std::int32_t masked_pixel = INT32_MIN;
inline constexpr std::int32_t saturated_pixel = INT32_MAX;
EWALD_HOST_DEVICE constexpr bool is_valid(std::int32_t v) { return v != masked_pixel && v != saturated_pixel; }

inline constexpr int max_frames_in_batch = 16;
inline constexpr int most_crystals = 8;
inline constexpr std::size_t max_pixels = std::size_t{1} << 28;
/// With fewer spots a frame is a blank.
inline constexpr int least_spots_of_hit = 10;

struct ImageShape {
  int width = 0, height = 0;

  EWALD_HOST_DEVICE constexpr std::size_t pixels() const { return static_cast<std::size_t>(width) * height; }
  /// From one image of a batch to the next. The padding is masked, and lets a vector start at any pixel.
  EWALD_HOST_DEVICE constexpr std::size_t stride() const { return (pixels() + 64 + 1023) / 1024 * 1024; }
};

struct Spot {
  double x = 0, y = 0;  // The centroid, in pixels on the panel.
  float intensity = 0;  // Photons above the background.
  std::int16_t pixels = 0;
  std::int16_t panel = 0;
};

/// Where a reflection is predicted. Integration reads only x, y, d and panel.
struct Reflection {
  double x = 0, y = 0;  // Pixels on the panel.
  double d = 0;         // Å
  float dpsi = 0;       // Radians from the Ewald sphere.
  float partiality = 1;
  float rlp = 1;  // 1 / (polarization * quantum efficiency)
  std::int16_t h = 0, k = 0, l = 0;
  std::int16_t panel = 0;
  std::int32_t crystal = 0;
};

/// In photons, uncorrected. An intensity that could not be measured is NaN, and so are its sigma and variance.
struct Measurement {
  float i_sum, sigma_sum, var_bkg_sum;  // var_bkg is the part of the variance that does not depend on the signal.
  float i_prf, sigma_prf, var_bkg_prf;
  float background;  // Per pixel.
  float shift_x;     // From the predicted centre to the centroid of a strong reflection, else NaN.
  float shift_y;
  std::int16_t disc_pixels;
  bool is_strong;
  bool is_saturated;
};

/// In pixels from the predicted centre: the signal lies within `disc`, and the background between `guard` and `outer`.
struct Radii {
  static constexpr float largest_disc = 20, largest_outer = 30;
  float disc = 4, guard = 6, outer = 10;
};

/// A crystal on a frame. Its rocking width is sigma0 + eta * |q|, in 1/Å; a negative sigma0 asks for an estimate.
struct Lattice {
  Mat3 axes;
  double sigma0 = -1, eta = 0;
  std::int32_t indexed_spots = 0;
  float rms_distance = 0;  // Of those from their predictions, in pixels.
  char centring = 'P';
};

struct BeamGeometry {
  Vec3 direction{0, 0, -1};
  double wavelength = 1;
  Vec3 polarization_normal{0, 1, 0};
  double polarization_fraction = 1;
};

/// How much room each frame's lists have, or would have needed.
struct Capacity {
  std::int32_t strong_pixels = 0, spots = 0, reflections = 0;
};

struct FrameState {
  BeamGeometry beam;
  Radii radii;
  Capacity needed;  // A list that overflows is left empty, and the frame must run again with this much room.
  std::int32_t is_damaged = 0;
  std::int32_t spots = 0, crystals = 0, reflections = 0;
  Lattice lattices[most_crystals];
};

/// Hands out aligned pieces of a scratch buffer. With a null buffer it only measures.
class ScratchAllocator {
 public:
  EWALD_HOST_DEVICE explicit ScratchAllocator(std::byte* base) : base_(reinterpret_cast<std::uintptr_t>(base)) {}
  template <class T>
  EWALD_HOST_DEVICE T* take(std::size_t count) {
    T* const piece = reinterpret_cast<T*>(base_ + used_);
    used_ += (count * sizeof(T) + 127) / 128 * 128;
    return piece;
  }
  EWALD_HOST_DEVICE std::size_t used() const { return used_; }

 private:
  std::uintptr_t base_;
  std::size_t used_ = 0;
};

}  // namespace ewald::bragg
