// An image of crowded Gaussian peaks. A warp then nearly always has a thread whose segment is bright, but seldom many.
// So its threads first prove most of their segments dark in single precision, and then share out the rest evenly.
//
// It needs parallel bands, and peaks that are dark before the next reflection is nearer. A band can then be summed
// whole around each reflection that it passes.
#pragma once

#include <cstring>

#include "codelets/core/cuda.cuh"
#include "codelets/diffraction/scalar.hpp"

namespace ewald::diffraction::scalar {

/// Loads an orientation's first matrix 16 bytes at a time, which the compiler does not do by itself.
template <class AnyOrientation>
__device__ __forceinline__ auto to_index_of(const AnyOrientation& orientation) {
  decltype(orientation.to_index) matrix;
  int4 pieces[(sizeof(matrix) + 15) / 16];
  static_assert(alignof(AnyOrientation) == 16 && sizeof(pieces) <= sizeof(AnyOrientation));
#pragma unroll
  for (unsigned i = 0; i < sizeof(pieces) / 16; ++i) pieces[i] = __ldg(reinterpret_cast<const int4*>(&orientation) + i);
  memcpy(&matrix, pieces, sizeof(matrix));
  return matrix;
}

__device__ __forceinline__ Vector<float> magnitudes(const Vector<float>& a) { return {abs(a.x), abs(a.y), abs(a.z)}; }
__device__ __forceinline__ float length_of(const Vector<float>& a) { return dot(a, a) * rsqrtf(dot(a, a) + 1e-30F); }
__device__ __forceinline__ bool exceeds(const Vector<float>& a, const Vector<float>& b) {
  return (a.x > b.x) | (a.y > b.y) | (a.z > b.z);
}

/// The tests of screening.inc, for the mosaic blocks of one ray, band and spindle angle. All blocks take the angle's
/// own slope, and the tube is widened for that and for the rounding.
class RoughScreen {
 public:
  __device__ RoughScreen(const Scene& scene, const Band& band, int angle, const Vector<float>& scattered) {
    constexpr float rounding = 2e-6F;  // Of q, through a product of floats with a matrix.
    constexpr float leeway = 0.01F;    // For the rounding of v.
    const RoughScene& rough = scene.rough;
    const auto inverse_wavelength = static_cast<float>(band.inverse_wavelength);
    const auto half_width = static_cast<float>(band.half_width);
    const float length = length_of(scattered);
    const float reach = length * (rough.mosaic_angle * half_width + rounding * inverse_wavelength);
    const Vector<float> along =
        apply(to_index_of(scene.rough_orientation[scene.angles * scene.blocks + angle]), scattered);
    const Vector<float> slack = scaled(magnitudes(along), half_width) + scaled(rough.edges, reach);
    scattering_ = scaled(scattered, inverse_wavelength);
    half_segment_ = apply(rough.shape, scaled(along, half_width));
    to_place_ = scaled(half_segment_, __fdividef(-1, dot(half_segment_, half_segment_) + 1e-20F));

    const bool is_past_table =
        exceeds(magnitudes(scaled(along, inverse_wavelength) - rough.table_centre),
                rough.table_reach + slack + scaled(rough.edges, length * inverse_wavelength * rough.mosaic_angle));
    const float own_radius = is_past_table ? rough.default_radius : rough.radius;
    const Vector<float> ones{1, 1, 1};
    sure_offset_ = ones - scaled(ones - rough.sure_offset, __fdividef(own_radius, rough.radius)) - slack;
    const float radius = own_radius + rough.stretch * reach + leeway;
    cut_ = radius * radius;
    is_resolved_ = length * (inverse_wavelength - half_width) * rough.d_min < 1 + 10 * rounding;
  }

  __device__ bool may_be_bright(const Scene& scene, const RoughOrientation& orientation) const {
    constexpr float rounder = 12582912;  // 1.5 × 2^23
    const auto offset_of = [](float index) { return index - ((index + rounder) - rounder); };
    const Vector<float> index = apply(to_index_of(orientation), scattering_);
    const Vector<float> offset{offset_of(index.x), offset_of(index.y), offset_of(index.z)};
    const Vector<float> start = apply(scene.rough.shape, offset);
    const Vector<float> closest = start + scaled(half_segment_, fminf(fmaxf(dot(start, to_place_), -1), 1));
    return (dot(closest, closest) < cut_) | exceeds(magnitudes(offset), sure_offset_);
  }

  __device__ bool is_resolved() const { return is_resolved_; }

 private:
  Vector<float> scattering_, sure_offset_, half_segment_, to_place_;
  float cut_;
  bool is_resolved_;
};

/// Σ W z t over a band, for one ray and orientation.
__device__ __forceinline__ double sum_segment(const Scene& scene, const Band& band, const Vector<double>& scattered,
                                              const Orientation& orientation) {
  // The band's nodes, or those of its sources that are within the resolution limit.
  const BandSource* sources = scene.source + band.first_node;
  int count = band.nodes;
  if (scene.d_min > 0) {
    const double limit = inverse_sqrt(dot(scattered, scattered)) / scene.d_min - band.inverse_wavelength;
    if (limit < band.half_width) {
      sources = scene.source + band.first;
      count = count_before(sources, band.count, [&](double offset) { return offset > limit; });
    }
  }

  const Vector<double> along = apply(to_index_of(orientation), scattered);
  const Vector<double> slope = apply(scene.bragg.shape, along);
  const auto sum_around = [&](const Vector<std::int32_t>& index, const Vector<double>& start) {
    const std::int32_t row = row_at(scene, index);
    const double strength = scene.square[row] * scale_factor_of(scene, row, band.channel);
    Moments sums{};
    const auto add = [&](int first, int size) {
      add_parallel_band<Profile::gaussian, Output::image>(scene, sums, sources + first, size, start, slope);
    };
    // A loop over the last few sources would spill registers.
    add(0, count & ~3);
    if ((count & 2) != 0) add(count & ~3, 2);
    if ((count & 1) != 0) add(count - 1, 1);
    return strength * sums.total;
  };

  const Vector<double> position = scaled(along, band.inverse_wavelength);
  Vector<double> whole;
  const Vector<double> offset{split_power(position.x, whole.x), split_power(position.y, whole.y),
                              split_power(position.z, whole.z)};
  const Vector<std::int32_t> nearest{__double2loint(whole.x), __double2loint(whole.y), __double2loint(whole.z)};
  const Vector<double> start = apply(scene.bragg.shape, offset);
  constexpr double furthest =
      10.05 + widest_band;  // Past √widest_cut and the band, powers_of_two would leave its range.
  double total = dot(start, start) < furthest * furthest ? sum_around(nearest, start) : 0;

  // The band may also reach the neighbours along any of the axes whose bits are set.
  const auto bit = [&](int j) {
    return abs(component(offset, j)) + abs(component(along, j)) * band.half_width > component(scene.sure_offset, j)
               ? 1 << j
               : 0;
  };
  const int axes = bit(0) | bit(1) | bit(2);
  for (int some = axes; some != 0; some = (some - 1) & axes) {
    const auto step = [&](int j) { return (some >> j & 1) == 0 ? 0 : component(offset, j) < 0 ? -1 : 1; };
    const Vector<std::int32_t> steps{step(0), step(1), step(2)};
    const Vector<double> beside = apply(scene.bragg.shape, offset - steps);
    if (closest_approach(beside, slope, -band.half_width, band.half_width) < scene.cut) {
      total += sum_around(nearest + steps, beside);
    }
  }
  return total;
}

/// A whole warp calls it, in a block of `Threads`. Each thread gets its own ray's sum in the order of the orientations,
/// whichever threads work out its terms.
template <int Threads>
__device__ __forceinline__ double sum_pooled_band(const Scene& scene, const Band& band, const Vector<double>& scattered,
                                                  bool is_live) {
  constexpr int batch = 16;  // Orientations. An entry of the queue is 32 × its orientation in the batch + its lane.
  __shared__ std::uint16_t queue[Threads * batch];
  __shared__ double sums[Threads * batch];
  const unsigned own = threadIdx.x % 32;
  const unsigned base = (threadIdx.x - own) * batch;
  const int orientations = scene.angles * scene.blocks;

  double total = 0;
  for (int first = 0, angle = 0; first < orientations; first += batch) {
    const int count = ::min(batch, orientations - first);
    unsigned wanted = 0;
    for (int i = 0; i < count;) {
      const RoughScreen screen(scene, band, angle, narrowed(scattered));
      const int angle_end = (angle + 1) * scene.blocks - first;
#pragma unroll 2
      for (; i < ::min(count, angle_end); ++i) {
        if (screen.may_be_bright(scene, scene.rough_orientation[first + i])) wanted |= 1U << i;
      }
      wanted = is_live && screen.is_resolved() ? wanted : 0;
      angle += i == angle_end ? 1 : 0;
    }
    if (!__any_sync(whole_warp, wanted != 0)) continue;

    unsigned own_end = __popc(wanted);
#pragma unroll
    for (unsigned step = 1; step < 32; step *= 2) {
      const unsigned before = __shfl_up_sync(whole_warp, own_end, step);
      own_end += own >= step ? before : 0;
    }
    own_end += base;
    const unsigned own_begin = own_end - __popc(wanted);
    const unsigned end = __shfl_sync(whole_warp, own_end, 31);
#pragma unroll 1
    for (unsigned next = own_begin; wanted != 0; wanted &= wanted - 1) queue[next++] = 32 * (__ffs(wanted) - 1) + own;
    __syncwarp();
    for (unsigned next = base + own; next - own < end; next += 32) {
      const unsigned entry = queue[::min(next, end - 1)];
      const auto of_owner = [&](double value) { return __shfl_sync(whole_warp, value, entry % 32); };
      const Vector<double> ray{of_owner(scattered.x), of_owner(scattered.y), of_owner(scattered.z)};
      if (next < end) sums[next] = sum_segment(scene, band, ray, scene.orientation[first + entry / 32]);
    }
    __syncwarp();
#pragma unroll 1
    for (unsigned next = own_begin; next < own_end; ++next) total += sums[next];
  }
  return total;
}

template <int Threads>
__device__ __forceinline__ void sum_pooled_image(const Scene& scene, const Targets& targets, const PixelLanes& pixel) {
  const Frame<double> frame = frame_of<double>(*pixel.panel);
  const Ray<double> centre = ray_to(scene, frame, pixel, 0.5, 0.5, 0);
  double image = 0;
  each_ray(scene, frame, pixel, [&](const Ray<double>& ray, int layer) {
    const double geometric = solid_angle(scene, frame, ray, centre) * absorbed(scene, frame, ray, layer);
    for (int b = 0; b < scene.bands; ++b) {
      const Band& band = scene.band[b];
      image += geometric * sum_pooled_band<Threads>(scene, band, ray.direction - band.direction, pixel.live);
    }
  });
  const double factor = scene.normalisation * scene.bragg.height * polarization(scene, centre.direction);
  accumulate(pixel, true, targets.image, 1, factor * image);
}

}  // namespace ewald::diffraction::scalar
