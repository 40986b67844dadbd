// What both implementations of FindSpots share: a ring's threshold, and the extraction of spots from strong pixels.
#pragma once

#include <cmath>
#include <cstdint>

#include "codelets/bragg/spots/find_spots.hpp"
#include "codelets/bragg/team.hpp"

namespace ewald::bragg {

/// A ring with fewer valid pixels has no spots, since its background is not known.
inline constexpr int min_ring_pixels = 40;
inline constexpr int min_spot_pixels = 3, max_spot_pixels = 1000;

/// The greatest integer that does not exceed `value` and is no sentinel.
EWALD_HOST_DEVICE inline std::int32_t floor_to_pixel(double value) {
  return static_cast<std::int32_t>(std::floor(std::fmax(masked_pixel + 1.0, std::fmin(value, saturated_pixel - 1.0))));
}

struct RingSums {
  std::int64_t count = 0, sum = 0, squares = 0;

  /// Values are held within 2²³, so that the squares of a ring fit in 64 bits.
  EWALD_HOST_DEVICE void add(std::int32_t value, std::int64_t times = 1) {
    constexpr std::int64_t most = 1 << 23;
    const std::int64_t v = value > most ? most : value < -most ? -most : value;
    count += times;
    sum += times * v;
    squares += times * v * v;
  }
  EWALD_HOST_DEVICE double mean() const { return count > 0 ? static_cast<double>(sum) / count : 0; }
  EWALD_HOST_DEVICE double deviation() const {
    return count > 0 ? std::sqrt(std::fmax(static_cast<double>(squares) / count - mean() * mean(), 0.0)) : 0;
  }
  /// The greatest value that the next pass takes in.
  EWALD_HOST_DEVICE std::int32_t cut() const { return floor_to_pixel(mean() + 3 * deviation() + 2); }
};

/// The least t with P(X >= t) <= probability, for a Poisson variable X.
EWALD_HOST_DEVICE inline double poisson_threshold(double mean, double probability) {
  double k = std::ceil(mean + 10 * std::sqrt(mean) + 20);
  double term = std::exp(k * std::log(mean) - mean - std::lgamma(k + 1)), tail = 0;
  for (const double inverse = 1 / mean; k > 0 && (tail += term) <= probability; k -= 1) term *= k * inverse;
  return k + 1;
}

/// Spot weights are in this fixed point, so that their sums do not depend on the order.
inline constexpr int weight_unit = 1 << 12;

/// The sums of a group of strong pixels, with positions counted from its first pixel.
struct Group {
  std::int64_t weight, moment_x, moment_y;
  std::int32_t pixels, panel;
};

struct SpotWorkspace {
  EWALD_HOST_DEVICE SpotWorkspace(const FindSpots::Params& params, std::byte* base) {
    ScratchAllocator allocator(base);
    thresholds = allocator.take<std::int32_t>(params.rings);
    means = allocator.take<std::int64_t>(params.rings);
    flags = allocator.take<std::uint32_t>(params.shape.stride() / 32);
    counts = allocator.take<std::int32_t>(params.shape.stride() / 1024);
    strong = allocator.take<std::uint32_t>(params.capacity.strong_pixels);
    parents = allocator.take<std::uint32_t>(params.capacity.strong_pixels);
    groups = allocator.take<Group>(params.capacity.strong_pixels);
    sizes = allocator.take<float>(params.capacity.spots);
    bytes = allocator.used();
  }

  EWALD_HOST_DEVICE void set_ring(const FindSpots::Params& params, int ring, std::int64_t valid_pixels,
                                  const RingSums& sums) const {
    const double mean = sums.mean();
    const double threshold = std::fmax(poisson_threshold(std::fmax(mean, 0.01), params.probability),
                                       std::ceil(mean + params.quantile * sums.deviation()));
    thresholds[ring] = valid_pixels < min_ring_pixels ? saturated_pixel : floor_to_pixel(threshold);
    means[ring] = std::llrint(mean * weight_unit);
  }

  std::int32_t* thresholds;
  std::int64_t* means;
  std::uint32_t* flags;   // A bit for each pixel, on a GPU.
  std::int32_t* counts;   // Of those bits in every 1024; then of the bits before them.
  std::uint32_t* strong;  // The strong pixels in ascending order.
  std::uint32_t* parents;
  Group* groups;
  float* sizes;
  std::size_t bytes;
};

EWALD_HOST_DEVICE inline int panel_at(In<PanelGeometry> panels, int x, int y) {
  for (std::size_t i = 0; i + 1 < panels.size; ++i) {
    const PanelGeometry& p = panels[i];
    if (x >= p.image_x && x < p.image_x + p.width && y >= p.image_y && y < p.image_y + p.height)
      return static_cast<int>(i);
  }
  return static_cast<int>(panels.size) - 1;
}

EWALD_HOST_DEVICE inline std::uint32_t find_root(const volatile std::uint32_t* parents, std::uint32_t i) {
  for (std::uint32_t parent = parents[i]; parent != i; parent = parents[i]) i = parent;
  return i;
}

/// The lower root becomes the root of both, so that a group's root is its first pixel in any order of joining.
template <class Team>
EWALD_TEAM void join(const Team& team, std::uint32_t* parents, std::uint32_t i, std::uint32_t j) {
  while (true) {
    const std::uint32_t a = find_root(parents, i), b = find_root(parents, j);
    if (a == b) return;
    const std::uint32_t high = a > b ? a : b;
    i = a > b ? b : a;
    j = team.lower(parents[high], i);
    if (j == high) return;
  }
}

/// The first position before `end` whose pixel is at least `pixel`. It is seldom far back.
EWALD_HOST_DEVICE inline int search_back(const std::uint32_t* strong, int end, std::uint32_t pixel) {
  int step = 8, low = end;
  for (; low > 0 && strong[low - 1] >= pixel; step *= 2) {
    end = low;
    low = low > step ? low - step : 0;
  }
  while (low < end) {
    const int middle = (low + end) / 2;
    if (strong[middle] < pixel) {
      low = middle + 1;
    } else {
      end = middle;
    }
  }
  return low;
}

/// The steps from a frame's list of strong pixels to its spots. All of the team ends one before any starts the next.
struct Extraction {
  SpotWorkspace work;
  int count;  // Of the strong pixels.
  std::uint32_t width;
  In<PanelGeometry> panels;

  template <class Team>
  EWALD_TEAM void start_groups(const Team& team) const {
    for (int i = team.rank(); i < count; i += team.size()) {
      work.parents[i] = i;
      work.groups[i] = {0, 0, 0, 0, panel_at(panels, work.strong[i] % width, work.strong[i] / width)};
    }
  }

  template <class Team>
  EWALD_TEAM void join_neighbours(const Team& team) const {
    for (int i = team.rank(); i < count; i += team.size()) {
      const std::uint32_t pixel = work.strong[i];
      const PanelGeometry& panel = panels[work.groups[i].panel];
      const int x = static_cast<int>(pixel % width) - panel.image_x,
                y = static_cast<int>(pixel / width) - panel.image_y;
      if (x > 0 && i > 0 && work.strong[i - 1] == pixel - 1) join(team, work.parents, i, i - 1);
      if (y == 0) continue;
      const std::uint32_t first = pixel - width - (x > 0 ? 1 : 0), last = pixel - width + (x + 1 < panel.width ? 1 : 0);
      for (int j = search_back(work.strong, i, first); work.strong[j] <= last; ++j) join(team, work.parents, i, j);
    }
  }

  template <class Team>
  EWALD_TEAM void add_up_groups(const Team& team, const std::int32_t* image, const std::uint16_t* ring_map) const {
    for (int i = team.rank(); i < count; i += team.size()) {
      const std::uint32_t root = find_root(work.parents, i), pixel = work.strong[i], first = work.strong[root];
      team.lower(work.parents[i], root);
      Group& group = work.groups[root];
      team.add(group.pixels, 1);
      const int dx = static_cast<int>(pixel % width - first % width),
                dy = static_cast<int>(pixel / width - first / width);
      if (image[pixel] == saturated_pixel || std::abs(dx) > max_spot_pixels || dy > max_spot_pixels) continue;
      const std::int64_t weight = std::int64_t{image[pixel]} * weight_unit - work.means[ring_map[pixel]];
      team.add(group.weight, weight);
      team.add(group.moment_x, weight * dx);
      team.add(group.moment_y, weight * dy);
    }
  }

  template <class Team>
  EWALD_TEAM void list_spots(const Team& team, const FindSpots::Params& params, Spot* spots, FrameState& frame) const;
};

/// A frame with more strong pixels than there is room for has none listed.
EWALD_HOST_DEVICE inline Extraction extraction_of(const FindSpots::Params& params, const SpotWorkspace& work,
                                                  const FrameState& frame, In<PanelGeometry> panels) {
  const int count = frame.needed.strong_pixels;
  return {work, count > params.capacity.strong_pixels ? 0 : count, static_cast<std::uint32_t>(params.shape.width),
          panels};
}

/// For a signal within this radius.
EWALD_HOST_DEVICE inline Radii radii_about(double radius) {
  const auto disc = static_cast<float>(std::fmin(std::fmax(std::ceil(2 * radius) / 2, 3.0), 12.0));
  return {disc, disc + 2, disc + 7};
}

/// From the 90th percentile of the spots' sizes.
template <class Team>
EWALD_TEAM Radii radii_for(const Team& team, const float* sizes, int count) {
  if (count < least_spots_of_hit) return {};
  const double size = team.kth(sizes, count, count * 9 / 10);
  return radii_about(2 + 1.2 * std::sqrt(size / pi));
}

template <class Team>
EWALD_TEAM void Extraction::list_spots(const Team& team, const FindSpots::Params& params, Spot* spots,
                                       FrameState& frame) const {
  const auto is_spot = [&](int i) {
    return work.groups[i].pixels >= min_spot_pixels && work.groups[i].pixels <= max_spot_pixels &&
           work.groups[i].weight > 0;
  };
  const int found = compact(team, count, is_spot, [&](int i, int position) {
    if (position >= params.capacity.spots) return;
    const Group& group = work.groups[i];
    const auto weight = static_cast<double>(group.weight);
    const int x = static_cast<int>(work.strong[i] % width) - panels[group.panel].image_x;
    const int y = static_cast<int>(work.strong[i] / width) - panels[group.panel].image_y;
    spots[position] = {x + 0.5 + group.moment_x / weight, y + 0.5 + group.moment_y / weight,
                       static_cast<float>(weight / weight_unit), static_cast<std::int16_t>(group.pixels),
                       static_cast<std::int16_t>(group.panel)};
    work.sizes[position] = static_cast<float>(group.pixels);
  });
  const int kept = found > params.capacity.spots ? 0 : found;
  const Radii radii = radii_for(team, work.sizes, kept);
  if (team.rank() != 0) return;
  frame.needed.spots = found;
  frame.spots = kept;
  if (params.sets_radii) frame.radii = radii;
}

}  // namespace ewald::bragg
