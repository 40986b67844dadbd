#include "runtime/bragg/geometry_tables.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "codelets/bragg/find_spots.hpp"

namespace ewald::bragg {
namespace {

/// Calls take(pixel of the image, cosine of 2θ at its centre) for every pixel of every panel.
void for_each_angle(const model::Detector& detector, const model::Beam& beam, const auto& take) {
  const std::size_t width = detector.image_width();
  for (const model::Panel& panel : detector.panels) {
    std::vector<double> cosines(panel.width);
    const Vec3 step = panel.pixel_fast * panel.fast;
    for (int y = 0; y < panel.height; ++y) {
      const Vec3 first = panel.position(0.5, y + 0.5);
      const double along = dot(first, beam.direction), along_step = dot(step, beam.direction);
      const double constant = dot(first, first), linear = 2 * dot(first, step), square = dot(step, step);
      for (int x = 0; x < panel.width; ++x)
        cosines[x] = (along + x * along_step) / std::sqrt(constant + x * (linear + x * square));
      for (int x = 0; x < panel.width; ++x) take((panel.image_y + y) * width + panel.image_x + x, cosines[x]);
    }
  }
}

/// Shortens each axis by multiples of the others until none gets shorter.
Mat3 reduced(Mat3 axes) {
  for (bool is_shorter = true; is_shorter;) {
    is_shorter = false;
    std::stable_sort(axes.row, axes.row + 3, [](Vec3 a, Vec3 b) { return length(a) < length(b) * (1 - 1e-9); });
    for (int i = 0; i < 9 * 2; ++i) {
      Vec3& axis = axes.row[1 + i / 9];
      const Vec3 other = axis + (i % 3 - 1.0) * axes.row[0] + (i / 3 % 3 - 1.0) * axes.row[2 - i / 9];
      if (length(other) < length(axis) * (1 - 1e-9)) axis = other, is_shorter = true;
    }
  }
  return determinant(axes) < 0 ? -1.0 * axes : axes;
}

}  // namespace

BeamGeometry to_geometry(const model::Beam& beam) {
  return {beam.direction, beam.wavelength, beam.polarization_normal, beam.polarization_fraction};
}

std::vector<PanelGeometry> to_geometry(const model::Detector& detector, const model::Beam& beam) {
  const auto to_pixel_value = [](double value) {
    return static_cast<std::int32_t>(std::clamp(value, masked_pixel + 1.0, saturated_pixel - 1.0));
  };
  std::vector<PanelGeometry> panels;
  for (const model::Panel& panel : detector.panels) {
    const Mat3 to_plane = inverse(from_columns(panel.fast, panel.slow, panel.origin));
    Vec3 centre = to_plane * beam.direction;
    if (std::abs(centre.z) * panel.distance() < 1e-6) centre.z = 1e-6 / panel.distance();  // A panel along the beam.
    panels.push_back({panel.origin,
                      panel.fast,
                      panel.slow,
                      unit(panel.normal()),
                      to_plane,
                      panel.pixel_fast,
                      panel.pixel_slow,
                      panel.thickness,
                      panel.mu,
                      centre.x / centre.z / panel.pixel_fast,
                      centre.y / centre.z / panel.pixel_slow,
                      panel.gain,
                      panel.pedestal,
                      to_pixel_value(std::ceil(panel.trusted_min)),
                      to_pixel_value(std::floor(panel.trusted_max)),
                      panel.width,
                      panel.height,
                      panel.image_x,
                      panel.image_y,
                      panel.parallax && panel.mu > 0 && panel.thickness > 0});
  }
  return panels;
}

SweepGeometry to_geometry(const model::Sweep& sweep) {
  return {sweep.axis,          sweep.mount,       sweep.start * degree,
          sweep.step * degree, sweep.first_frame, sweep.first_frame + sweep.frames - 1};
}

Lattice to_lattice(const model::Crystal& crystal) {
  Lattice lattice{crystal.axes};
  lattice.centring = crystal.space_group.centring();
  if (crystal.mosaic) {
    lattice.sigma0 = 1 / (3 * crystal.mosaic->domain_size);
    lattice.eta = std::max(crystal.mosaic->half_mosaicity, 0.0) * degree / 3;
  }
  return lattice;
}

model::Crystal to_crystal(const Lattice& lattice, const model::SpaceGroup& space_group) {
  return {lattice.axes, space_group, model::Mosaic{1 / (3 * lattice.sigma0), 3 * lattice.eta / degree}};
}

IndexTarget to_target(const KnownCell& known) {
  const Mat3 axes = known.space_group.symmetrized(known.cell).axes();
  IndexTarget target{reduced(known.space_group.to_primitive() * axes)};
  target.to_conventional = axes * inverse(target.primitive);
  for (Vec3& row : target.to_conventional.row) row = rounded(row);
  target.centring = known.space_group.centring();
  const auto is_square = [&](int i, int j) {
    return std::abs(dot(unit(target.primitive.row[i]), unit(target.primitive.row[j]))) < 1e-9;
  };
  target.is_half_turn_enough = is_square(0, 1) && is_square(0, 2);
  target.is_one_sign_enough = is_square(1, 2) && (is_square(0, 1) || is_square(0, 2));

  // A strain keeps the symmetry if the group's rotations leave it alone, as they do the mean of its images.
  std::fill_n(target.strains, 6, zero_matrix);
  int count = 0;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j <= i; ++j) {
      const Mat3 shear = outer(Mat3{}.row[i], Mat3{}.row[j]);
      Mat3 strain = zero_matrix;
      for (const Mat3& rotation : known.space_group.rotations()) {
        const Mat3 turn = inverse(axes) * transposed(rotation) * axes;
        strain = strain + turn * (shear + transposed(shear)) * transposed(turn);
      }
      for (int k = 0; k < count; ++k) strain = strain - dot(strain, target.strains[k]) * target.strains[k];
      if (dot(strain, strain) > 1e-9) target.strains[count++] = 1 / std::sqrt(dot(strain, strain)) * strain;
    }
  }
  return target;
}

ImageShape shape_of(const model::Detector& detector) {
  detector.validate();
  const ImageShape shape{detector.image_width(), detector.image_height()};
  if (shape.pixels() > most_pixels) throw InputError("the detector's image has more than 2^28 pixels");
  if (detector.panels_overlap_in_image()) throw InputError("two panels share pixels of the detector's image");
  return shape;
}

double widest_angle(const model::Detector& detector, const model::Beam& beam) {
  double least_cosine = 1;
  for (const model::Panel& panel : detector.panels) {
    for (const int x : {0, panel.width}) {
      for (const int y : {0, panel.height})
        least_cosine = std::min(least_cosine, dot(unit(panel.position(x, y)), beam.direction));
    }
  }
  return least_cosine > 0 ? std::acos(least_cosine) : pi;  // Behind the sample, a corner need not be the widest.
}

void check_reach(const model::UnitCell& cell, double q_max) {
  if (std::max({cell.a, cell.b, cell.c}) * q_max > 2000) {
    throw InputError("the cell's indices would pass 2000 on this detector; give a resolution limit (--d-min)");
  }
}

int count_radial_bins(std::span<const PanelGeometry> panels) {
  double furthest = 0;
  for (const PanelGeometry& panel : panels) {
    furthest = std::max(furthest, std::hypot(std::max(panel.beam_x, panel.width - panel.beam_x),
                                             std::max(panel.beam_y, panel.height - panel.beam_y)));
  }
  if (furthest > 16384) throw InputError("the radial correction needs every pixel within 16384 of the beam centre");
  return static_cast<int>(furthest) + 2;
}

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
    for (std::size_t pixel = 0; pixel < shape.pixels(); ++pixel) {
      if ((*frame.bad_pixels)[pixel] != 0) set(pixel);
    }
  }
  if (masks.rings.empty()) return mask;
  const auto cosine_at = [&](double d) { return 1 - 0.5 * std::pow(frame.beam.wavelength / d, 2); };
  std::vector<std::pair<double, double>> ranges;
  for (const Masks::ResolutionRange& ring : masks.rings)
    ranges.emplace_back(cosine_at(ring.d_min), cosine_at(ring.d_max));
  for_each_angle(detector, frame.beam, [&](std::size_t pixel, double cosine) {
    for (const auto& [least, most] : ranges) {
      if (cosine >= least && cosine <= most) set(pixel);
    }
  });
  return mask;
}

RingMap make_ring_map(const model::Detector& detector, const model::Beam& beam) {
  const double step = 4 * detector.panels[0].pixel_fast / detector.panels[0].distance();
  const double rings = std::floor(widest_angle(detector, beam) / step) + 1;
  if (rings > 65535) throw InputError("the detector spans more than 65535 rings of four pixels");
  RingMap map{static_cast<int>(rings), std::vector<std::uint16_t>(shape_of(detector).stride())};
  std::vector<double> inner_cosines(map.rings + 1, -2);
  for (int ring = 0; ring < map.rings; ++ring) inner_cosines[ring] = ring == 0 ? 2 : std::cos(ring * step);
  int ring = 0;
  for_each_angle(detector, beam, [&](std::size_t pixel, double cosine) {
    ring += (cosine <= inner_cosines[ring + 1] ? 1 : 0) - (cosine > inner_cosines[ring] ? 1 : 0);  // No branch to miss.
    while (cosine <= inner_cosines[ring + 1]) ++ring;
    while (cosine > inner_cosines[ring]) --ring;
    map.of_pixel[pixel] = ring;
  });
  return map;
}

std::vector<std::uint32_t> make_ring_runs(const RingMap& map, std::span<const std::uint32_t> mask) {
  const auto for_each_run = [&](const auto& take) {
    const auto is_open = [&](std::size_t pixel) { return (mask[pixel / 32] >> pixel % 32 & 1) == 0; };
    for (std::size_t first = 0; first < map.of_pixel.size(); ++first) {
      if (!is_open(first)) continue;
      const int ring = map.of_pixel[first];
      std::size_t more = 0;
      while (more + 1 < FindSpots::longest_run && is_open(first + more + 1) && map.of_pixel[first + more + 1] == ring)
        ++more;
      take(ring, first * FindSpots::longest_run + more);
      first += more;
    }
  };
  std::vector<std::uint32_t> runs(map.rings + 1);
  runs[0] = map.rings + 1;
  for_each_run([&](int ring, std::size_t /*run*/) { ++runs[ring + 1]; });
  std::partial_sum(runs.begin(), runs.end(), runs.begin());
  std::vector<std::uint32_t> next = runs;
  runs.resize(next.back());
  for_each_run([&](int ring, std::size_t run) { runs[next[ring]++] = run; });
  return runs;
}

double normal_quantile(double probability) {
  double low = 0, high = 10;
  while (high - low > 1e-9)
    (0.5 * std::erfc((low + high) / 2 / std::sqrt(2.0)) > probability ? low : high) = (low + high) / 2;
  return std::round(1000 * low) / 1000;
}

}  // namespace ewald::bragg
