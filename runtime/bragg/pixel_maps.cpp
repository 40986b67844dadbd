#include "runtime/bragg/pixel_maps.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "codelets/bragg/spots/find_spots.hpp"
#include "runtime/bragg/geometry_tables.hpp"

namespace ewald::bragg {
namespace {

constexpr std::size_t pixels_in_band = 1 << 18;

std::size_t bands_in(std::size_t pixels) { return (pixels + pixels_in_band - 1) / pixels_in_band; }

/// The centres of one row of a panel's pixels. Seen from the sample at an angle psi from the row's nearest point,
/// cos 2θ = u cos psi + v sin psi.
struct Row {
  Row(const model::Panel& panel, int y, Vec3 beam) {
    const Vec3 first = panel.position(0.5, y + 0.5), along = unit(panel.fast);
    const double pixel = panel.pixel_fast * length(panel.fast);
    const Vec3 nearest = first - dot(first, along) * along;
    nearest_x = -dot(first, along) / pixel;
    distance = length(nearest) / pixel;
    u = dot(unit(nearest), beam);
    v = dot(along, beam);
  }

  double cosine_at(int x) const {
    const double offset = x - nearest_x;
    return (u * distance + v * offset) / std::sqrt(distance * distance + offset * offset);
  }

  /// Calls take(x) wherever the row enters or leaves the cone of this cos 2θ, from minus infinity on.
  void for_each_crossing(double cosine, const auto& take) const {
    if (-v >= cosine) take(-HUGE_VAL);
    const double squared = u * u + v * v - cosine * cosine;
    if (squared <= 0) return;
    for (const double root : {-std::sqrt(squared), std::sqrt(squared)}) {
      if (const double ahead = u * cosine - v * root; ahead > 0)
        take(nearest_x + distance * (v * cosine + u * root) / ahead);
    }
  }

  double nearest_x, distance;  // Pixels.
  double u, v;
};

/// The cos 2θ at which the rings begin and end, with those that overlap joined.
std::vector<double> edges_of(std::vector<Masks::ResolutionRange> rings, double wavelength) {
  const auto cosine_at = [&](double d) { return 1 - 0.5 * std::pow(wavelength / d, 2); };
  std::ranges::sort(rings, {}, &Masks::ResolutionRange::d_min);
  std::vector<double> edges;
  for (const Masks::ResolutionRange& ring : rings) {
    if (edges.empty() || cosine_at(ring.d_min) > edges.back()) edges.insert(edges.end(), 2, cosine_at(ring.d_min));
    edges.back() = std::max(edges.back(), cosine_at(ring.d_max));
  }
  return edges;
}

void mask_bad_pixels(std::span<const std::uint8_t> is_bad, std::span<std::uint32_t> mask) {
  for (std::size_t first = 0; first < is_bad.size(); first += 32) {
    constexpr std::uint8_t sound[32] = {};
    const std::size_t count = std::min<std::size_t>(32, is_bad.size() - first);
    if (count == 32 && std::memcmp(&is_bad[first], sound, 32) == 0) continue;
    std::uint32_t bits = 0;
    for (std::size_t i = 0; i < count; ++i) bits |= (is_bad[first + i] != 0 ? 1U : 0U) << i;
    mask[first / 32] |= bits;
  }
}

Vec3 rounded_to(double step, Vec3 v) { return step * rounded(v / step); }

/// Rings on a plane across the beam are circles at any distance. The further the panels are from one, the less they
/// may be moved along the beam.
double step_along_beam(const model::Detector& detector, Vec3 beam) {
  constexpr double max_share_of_distance = 1.0 / 12, max_error_px = 0.25;
  const double pixel = detector.panels[0].pixel_fast, along = dot(detector.panels[0].origin, beam);
  double depth = 0, radius = 0;
  for (const model::Panel& panel : detector.panels) {
    for (const int corner : {0, 1, 2, 3}) {
      const Vec3 at = panel.position(corner % 2 == 0 ? 0 : panel.width, corner < 2 ? 0 : panel.height);
      depth = std::max(depth, std::abs(dot(at, beam) - along));
      radius = std::max(radius, length(cross(at, beam)));
    }
  }
  const auto is_fine_enough = [&](double step) {
    return step <= max_share_of_distance * std::abs(along) &&
           radius * depth * step / 2 <= max_error_px * pixel * along * along;
  };
  double step = 80;  // mm
  while (step > pixel / 2 && !is_fine_enough(step)) step /= 2;
  return step;
}

}  // namespace

std::vector<std::uint32_t> make_mask(const Frame& frame, const Masks& masks) {
  const model::Detector& detector = *frame.detector;
  const ImageShape shape = shape_of(detector);
  std::vector<std::uint32_t> mask(shape.stride() / 32, 0xFFFFFFFF);
  const auto set = [&](std::size_t pixel) { mask[pixel / 32] |= 1U << pixel % 32; };
  const auto fill = [&](const model::Rectangle& box, const model::Rectangle& within, bool is_masked) {
    for (std::int64_t y = std::max(box.y0, within.y0); y < std::min(box.y1, within.y1); ++y) {
      const std::int64_t end = y * shape.width + std::min(box.x1, within.x1);
      for (std::int64_t at = y * shape.width + std::max(box.x0, within.x0); at < end; at += 32 - at % 32) {
        const std::uint32_t bits = (end - at >= 32 ? 0xFFFFFFFF : (1U << (end - at)) - 1) << at % 32;
        mask[at / 32] = is_masked ? mask[at / 32] | bits : mask[at / 32] & ~bits;
      }
    }
  };
  for (const model::Panel& panel : detector.panels) {
    const int x = panel.image_x, y = panel.image_y;
    const model::Rectangle whole{x, y, x + panel.width, y + panel.height};
    fill(whole, whole, false);
    for (const model::Rectangle& box : panel.mask) fill({x + box.x0, y + box.y0, x + box.x1, y + box.y1}, whole, true);
  }
  for (const model::Rectangle& box : masks.rectangles) fill(box, {0, 0, shape.width, shape.height}, true);
  for (const Masks::Disc& disc : masks.discs) {
    for (int y = 0; y < shape.height; ++y) {
      for (int x = 0; x < shape.width && std::abs(y + 0.5 - disc.y) <= disc.radius; ++x) {
        if (std::hypot(x + 0.5 - disc.x, y + 0.5 - disc.y) <= disc.radius) set(std::size_t{1} * y * shape.width + x);
      }
    }
  }
  if (frame.bad_pixels) {
    if (frame.bad_pixels->size() != shape.pixels()) throw InputError("the pixel mask and the detector differ in size");
    mask_bad_pixels(*frame.bad_pixels, mask);
  }
  if (!masks.rings.empty()) mask_rings(detector, frame.beam, masks.rings, std::vector(mask), mask);
  return mask;
}

void mask_rings(const model::Detector& detector, const model::Beam& beam, std::vector<Masks::ResolutionRange> rings,
                std::span<const std::uint32_t> others, std::span<std::uint32_t> mask) {
  const std::vector<double> edges = edges_of(std::move(rings), beam.wavelength);
  const std::size_t width = detector.image_width();
  // First a bit for each pixel at which a masked stretch begins or has ended.
  std::ranges::fill(mask, 0);
  for (const model::Panel& panel : detector.panels) {
    for (int y = 0; y < panel.height; ++y) {
      const Row row(panel, y, beam.direction);
      bool is_within = false;
      const auto flip = [&, first = (panel.image_y + y) * width + panel.image_x](double x) {
        const std::size_t pixel = first + static_cast<int>(std::clamp(x + 1, 0.0, 1.0 * panel.width));
        mask[pixel / 32] ^= 1U << pixel % 32;
        is_within = !is_within;
      };
      for (const double cosine : edges) row.for_each_crossing(cosine, flip);
      if (is_within) flip(HUGE_VAL);
    }
  }
  std::uint32_t carry = 0;
  for (std::size_t i = 0; i < mask.size(); ++i) {
    std::uint32_t bits = mask[i];
    for (int shift = 1; shift < 32; shift *= 2) bits ^= bits << shift;
    mask[i] = (bits ^ carry) | others[i];
    carry ^= -(bits >> 31);
  }
}

RingGeometry::RingGeometry(const model::Detector& exact_detector, const model::Beam& exact_beam) {
  constexpr double direction_step = 1.0 / 8192;
  beam.direction = unit(rounded_to(direction_step, exact_beam.direction));
  const double along = dot(exact_detector.panels[0].origin, exact_beam.direction);
  const double step = step_along_beam(exact_detector, exact_beam.direction);
  for (const model::Panel& panel : exact_detector.panels) {
    const Vec3 aside = rounded_to(panel.pixel_fast / 2, panel.origin - along * exact_beam.direction);
    detector.panels.push_back({.origin = step * std::rint(along / step) * beam.direction + aside,
                               .fast = unit(rounded_to(direction_step, panel.fast)),
                               .slow = unit(rounded_to(direction_step, panel.slow)),
                               .pixel_fast = panel.pixel_fast,
                               .pixel_slow = panel.pixel_slow,
                               .width = panel.width,
                               .height = panel.height,
                               .image_x = panel.image_x,
                               .image_y = panel.image_y});
  }
}

void band_by_band(std::size_t bands, const std::function<void(std::size_t)>& work) {
  for (std::size_t band = 0; band < bands; ++band) work(band);
}

RingMap make_ring_map(const model::Detector& detector, const model::Beam& beam, const BandLoop& loop) {
  const double step = 4 * detector.panels[0].pixel_fast / detector.panels[0].distance();
  const double rings = std::floor(widest_angle(detector, beam) / step) + 1;
  if (rings > 65535) throw InputError("the detector spans more than 65535 rings of four pixels");
  const ImageShape shape{detector.image_width(), detector.image_height()};
  RingMap map{static_cast<int>(rings), std::vector<std::uint16_t>(shape.stride())};
  std::vector<double> inner_cosines(map.rings + 1, -2);
  for (int ring = 0; ring < map.rings; ++ring) inner_cosines[ring] = ring == 0 ? 2 : std::cos(ring * step);
  const int band_height = static_cast<int>(pixels_in_band / shape.width + 1);
  loop((shape.height + band_height - 1) / band_height, [&](std::size_t band) {
    const int top = static_cast<int>(band) * band_height;
    std::vector<double> cosines;
    int ring = 0;
    for (const model::Panel& panel : detector.panels) {
      cosines.resize(panel.width);
      for (int y = std::max(top, panel.image_y); y < std::min(top + band_height, panel.image_y + panel.height); ++y) {
        const Row row(panel, y - panel.image_y, beam.direction);
        for (int x = 0; x < panel.width; ++x) cosines[x] = row.cosine_at(x);
        std::uint16_t* next = &map.of_pixel[std::size_t{1} * y * shape.width + panel.image_x];
        for (const double cosine : cosines) {
          ring += (cosine <= inner_cosines[ring + 1] ? 1 : 0) - (cosine > inner_cosines[ring] ? 1 : 0);  // No branch.
          while (cosine <= inner_cosines[ring + 1]) ++ring;
          while (cosine > inner_cosines[ring]) --ring;
          *next++ = ring;
        }
      }
    }
  });
  return map;
}

std::vector<std::uint32_t> make_ring_runs(const RingMap& map, std::span<const std::uint32_t> mask,
                                          const BandLoop& loop) {
  const auto for_each_run = [&](std::size_t band, const auto& take) {
    const auto is_open = [&](std::size_t pixel) { return (mask[pixel / 32] >> pixel % 32 & 1) == 0; };
    const std::size_t end = std::min(map.of_pixel.size(), (band + 1) * pixels_in_band);
    for (std::size_t first = band * pixels_in_band; first < end; ++first) {
      if (!is_open(first)) continue;
      const int ring = map.of_pixel[first];
      const std::size_t longest = std::min<std::size_t>(FindSpots::longest_run, end - first);
      std::size_t more = 0;
      while (more + 1 < longest && is_open(first + more + 1) && map.of_pixel[first + more + 1] == ring) ++more;
      take(ring, first * FindSpots::longest_run + more);
      first += more;
    }
  };
  // For each band and ring: how many runs there are, and then where the next one goes.
  std::vector places(bands_in(map.of_pixel.size()), std::vector<std::uint32_t>(map.rings));
  loop(places.size(),
       [&](std::size_t band) { for_each_run(band, [&](int ring, std::size_t /*run*/) { ++places[band][ring]; }); });
  std::vector<std::uint32_t> runs(map.rings + 1);
  std::uint32_t size = runs[0] = map.rings + 1;
  for (int ring = 0; ring < map.rings; ++ring) {
    for (std::vector<std::uint32_t>& of_band : places) size += std::exchange(of_band[ring], size);
    runs[ring + 1] = size;
  }
  runs.resize(size);
  loop(places.size(), [&](std::size_t band) {
    for_each_run(band, [&](int ring, std::size_t run) { runs[places[band][ring]++] = run; });
  });
  return runs;
}

}  // namespace ewald::bragg
