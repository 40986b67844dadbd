#include "tests/codelets/bragg/synthetic.hpp"

#include <fmt/core.h>
#include <lz4.h>

#include <algorithm>
#include <cmath>

namespace ewald::bragg::synthetic {
namespace {

double normal(Random& random) { return std::normal_distribution()(random); }

void append(std::vector<std::uint8_t>& bytes, std::uint64_t value, int count, bool is_big_endian = false) {
  for (int i = 0; i < count; ++i) bytes.push_back(value >> 8 * (is_big_endian ? count - 1 - i : i));
}

}  // namespace

Setup flat_setup(int width, int height, double distance) {
  model::Panel panel{"Panel", {-0.172 * (width / 2.0 + 3.3), 0.172 * (height / 2.0 - 1.6), -distance}};
  panel.pixel_fast = panel.pixel_slow = 0.172;
  panel.width = width;
  panel.height = height;
  panel.material = "Si";
  panel.thickness = 0.45;
  panel.mu = model::attenuation("Si", 1);
  panel.parallax = true;
  panel.trusted_max = 1000000;
  return {{}, {{panel}}};
}

Setup two_panel_setup() {
  Setup setup = flat_setup(502, 487, 70);
  setup.detector.panels[0].width = 251;
  model::Panel second = setup.detector.panels[0];
  second.origin = second.position(254, 1);
  second.image_x = 251;
  const Mat3 tilt = rotation({0.02, 0.05, 0.01});
  second.fast = tilt * second.fast;
  second.slow = tilt * second.slow;
  setup.detector.panels.push_back(second);
  return setup;
}

model::Crystal random_crystal(Random& random, const model::UnitCell& cell, const std::string& group,
                              model::Mosaic mosaic) {
  return {cell.axes() * rotation(3 * Vec3{normal(random), normal(random), normal(random)}),
          model::SpaceGroup::from_name(group, cell), mosaic};
}

double misfit(const Mat3& found, const Mat3& truth) {
  double worst = 0;
  for (const Vec3& axis : found.row) {
    const Vec3 nearest = rounded(6 * axis * inverse(truth)) / 6 * truth;  // Sixths cover every centring.
    worst = std::max(worst, length(axis - nearest) / length(axis) / degree);
  }
  return worst;
}

Image render(Random& random, const Setup& setup, const std::vector<Reflection>& centres,
             const std::vector<double>& intensities, double background, double width) {
  const int columns = setup.detector.image_width();
  std::vector<double> means(std::size_t{1} * columns * setup.detector.image_height(), background);
  for (std::size_t n = 0; n < centres.size(); ++n) {
    const Reflection& r = centres[n];
    const model::Panel& panel = setup.detector.panels[r.panel];
    for (int j = std::max(0, static_cast<int>(r.y) - 8); j < std::min<double>(panel.height, r.y + 8); ++j) {
      for (int i = std::max(0, static_cast<int>(r.x) - 8); i < std::min<double>(panel.width, r.x + 8); ++i) {
        const double rho2 = std::pow(i + 0.5 - r.x, 2) + std::pow(j + 0.5 - r.y, 2);
        means[(j + panel.image_y) * columns + i + panel.image_x] +=
            intensities[n] * std::exp(-rho2 / (2 * width * width)) / (2 * pi * width * width);
      }
    }
  }
  Image image(means.size());
  std::poisson_distribution flat(background);
  for (std::size_t i = 0; i < image.size(); ++i)
    image[i] = means[i] == background ? flat(random) : std::poisson_distribution(means[i])(random);
  return image;
}

std::vector<double> wilson_intensities(Random& random, const std::vector<Reflection>& reflections, double mean) {
  std::vector<double> intensities;
  intensities.reserve(reflections.size());
  for (const Reflection& r : reflections)
    intensities.push_back(mean * r.partiality * std::exponential_distribution()(random));
  return intensities;
}

std::vector<Spot> spots_of(Random& random, const std::vector<Reflection>& reflections) {
  const std::vector<double> intensities = wilson_intensities(random, reflections, 1000);
  std::vector<Spot> spots;
  for (std::size_t i = 0; i < reflections.size(); ++i) {
    const Reflection& r = reflections[i];
    const auto blur = [&](double x) {
      return std::clamp(x + 0.3 * normal(random), std::floor(x), std::floor(x) + 0.999);
    };
    if (intensities[i] > 200) spots.push_back({blur(r.x), blur(r.y), static_cast<float>(intensities[i]), 5, r.panel});
  }
  return spots;
}

std::vector<std::uint8_t> pack_byte_offset(const Image& image) {
  std::vector<std::uint8_t> bytes;
  std::int64_t last = 0;
  for (const std::int64_t value : image) {
    int size = 1;
    for (; size < 8 && std::abs(value - last) >= std::int64_t{1} << (8 * size - 1); size *= 2)
      append(bytes, std::uint64_t{1} << (8 * size - 1), size);
    append(bytes, value - last, size);
    last = value;
  }
  return bytes;
}

std::vector<std::uint8_t> pack(const Image& image, Encoding encoding, int element_bytes, std::size_t block_bytes) {
  if (encoding == Encoding::byte_offset) return pack_byte_offset(image);
  std::vector<std::uint8_t> plain, bytes;
  for (const std::int32_t value : image) append(plain, value, element_bytes);
  if (encoding == Encoding::raw) return plain;
  append(bytes, plain.size(), 8, true);
  append(bytes, block_bytes, 4, true);
  const std::size_t end = encoding == Encoding::lz4 ? plain.size() : image.size() / 8 * 8 * element_bytes;
  for (std::size_t first = 0; first < end; first += block_bytes) {
    const int size = static_cast<int>(std::min(block_bytes, end - first)), count = size / element_bytes,
              bits = 8 * element_bytes;
    std::vector<char> block(&plain[first], &plain[first] + size), packed(LZ4_compressBound(size));
    if (encoding == Encoding::bitshuffle_lz4) {
      std::fill(block.begin(), block.end(), 0);
      for (int from = 0; from < 8 * size; ++from) {
        const int to = from % bits * count + from / bits;
        block[to / 8] = static_cast<char>(block[to / 8] | (plain[first + from / 8] >> from % 8 & 1) << to % 8);
      }
    }
    packed.resize(LZ4_compress_default(block.data(), packed.data(), size, static_cast<int>(packed.size())));
    if (encoding == Encoding::lz4 && packed.size() >= block.size()) packed = block;
    append(bytes, packed.size(), 4, true);
    bytes.insert(bytes.end(), packed.begin(), packed.end());
  }
  bytes.insert(bytes.end(), plain.begin() + end, plain.end());
  return bytes;
}

std::string cbf_file(const Setup& setup, const Image& image) {
  const model::Panel& panel = setup.detector.panels[0];
  const std::vector<std::uint8_t> bytes = pack_byte_offset(image);
  return fmt::format(
             "###CBF: VERSION 1.5\r\n# Pixel_size 172e-6 m x 172e-6 m\r\n# Silicon sensor, thickness 0.000450 m\r\n"
             "# Count_cutoff 1000000 counts\r\n# Wavelength {} A\r\n# Detector_distance {} m\r\n# Beam_xy ({}, {}) "
             "pixels\r\n"
             "# Angle_increment 0.0000 deg.\r\n--CIF-BINARY-FORMAT-SECTION--\r\n     "
             "conversions=\"x-CBF_BYTE_OFFSET\"\r\n"
             "X-Binary-Size: {}\r\nX-Binary-Element-Type: \"signed 32-bit integer\"\r\nX-Binary-Number-of-Elements: "
             "{}\r\n"
             "X-Binary-Size-Fastest-Dimension: {}\r\nX-Binary-Size-Second-Dimension: {}\r\n\r\n\x0C\x1A\x04\xD5",
             setup.beam.wavelength, panel.distance() / 1000, -panel.origin.x / 0.172, panel.origin.y / 0.172,
             bytes.size(), image.size(), panel.width, panel.height) +
         std::string(bytes.begin(), bytes.end());
}

Stills::Stills(Random& random, const model::UnitCell& unit_cell, const std::string& name, int frames, double d_min)
    : cell(unit_cell), group(model::SpaceGroup::from_name(name, cell)) {
  const Setup setup = flat_setup(2000, 2000, 150);
  for (int frame = 1; frame <= frames; ++frame) {
    const model::Crystal crystal = random_crystal(random, cell, name, {400, 0.3});
    // What integration believed: an orientation that is a little off, and a rocking curve that is too narrow.
    const Mat3 error = rotation({1e-3 * normal(random), 1e-3 * normal(random), 0});
    const std::vector<Reflection> predicted = reference::predict(setup, crystal, d_min);
    const double flux = std::exp(0.3 * normal(random));
    scales.push_back(flux * std::exp(0.4 * normal(random)));
    b_factors.push_back(4 * normal(random));
    crystals.push_back({frame, static_cast<std::uint32_t>(predicted.size())});
    for (const Reflection& r : predicted) {
      hkl.push_back({r.h, r.k, r.l});
      const Vec3 q = error * crystal.reciprocal() * hkl.back().vector();
      const double tau = (std::asin(-dot(q, setup.beam.direction) / length(q)) - std::asin(length(q) / 2)) * length(q);
      const double cosine = std::sqrt(1 - dot(q, q) / 4);
      const double width = 1.6 * std::hypot(1 / (400 * cosine), 0.3 * degree / r.d) / 3;
      // A rocking curve is a density in the distance from the sphere.
      const double height = 1e-3 / (width * cosine);
      const double counts = scales.back() * height *
                            std::exp(-b_factors.back() / (2 * r.d * r.d) - tau * tau / (2 * width * width)) *
                            truth({r.h, r.k, r.l}) / r.rlp;
      sigma.push_back(static_cast<float>(std::sqrt(counts + 100)));
      intensity.push_back(static_cast<float>(counts + sigma.back() * normal(random)));
      background.push_back(static_cast<float>(2 * flux));
      rlp.push_back(r.rlp);
      partiality.push_back(r.partiality);
      dpsi.push_back(r.dpsi);
    }
  }
}

double wilson_value(const model::SpaceGroup& group, const model::Miller& hkl) {
  const auto [h, k, l] = group.reduce(hkl).hkl;
  std::uint64_t hash = (h * 1000003LL + k) * 1000003LL + l;
  for (int i = 0; i < 3; ++i) hash = (hash ^ hash >> 31) * 0x9E3779B97F4A7C15;
  return -std::log((static_cast<double>(hash >> 11) + 1) / 0x1p53);
}

double Stills::truth(const model::Miller& indices) const { return 2000 * wilson_value(group, indices); }

Observations Stills::observations(Engine& engine) const {
  const auto pinned = [&]<class T>(const std::vector<T>& values) {
    Array<T> array = engine.array<T>(values.size());
    std::copy(values.begin(), values.end(), array.begin());
    return array;
  };
  return {crystals,           pinned(hkl), pinned(intensity),  pinned(sigma),
          pinned(background), pinned(rlp), pinned(partiality), pinned(dpsi)};
}

double correlation(const std::vector<double>& x, const std::vector<double>& y) {
  double n = 0, sx = 0, sy = 0, xx = 0, yy = 0, xy = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    n += 1;
    sx += x[i];
    sy += y[i];
    xx += x[i] * x[i];
    yy += y[i] * y[i];
    xy += x[i] * y[i];
  }
  return (n * xy - sx * sy) / std::sqrt((n * xx - sx * sx) * (n * yy - sy * sy));
}

}  // namespace ewald::bragg::synthetic
