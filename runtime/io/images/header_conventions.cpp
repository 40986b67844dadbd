#include "runtime/io/images/header_conventions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "runtime/bragg/geometry_tables.hpp"
#include "runtime/io/images/image_file.hpp"

namespace ewald::io {
namespace {

/// A reading must leave at most this share of the scatter that its rivals leave.
constexpr double max_relative_scatter = 0.9;

struct Tile {
  double x, y;  // Its centre, in pixels.
  double mean;
};

/// Without its spots. Nothing if much of the tile is flagged.
std::optional<double> background_of(std::vector<double>& values, std::size_t pixels) {
  constexpr double clip_sigmas = 4;
  if (2 * values.size() < pixels) return std::nullopt;
  double mean = HUGE_VAL;
  for (int round = 0; round < 3; ++round) {
    std::erase_if(values, [&](double value) { return value > mean + clip_sigmas * (std::sqrt(mean) + 1); });
    mean = std::max(std::reduce(values.begin(), values.end()) / static_cast<double>(values.size()), 0.0);
  }
  return mean;
}

std::vector<Tile> tiles_of(std::span<const std::int32_t> pixels, const model::Panel& panel) {
  constexpr double usual_tiles = 5000;
  constexpr std::int32_t max_background = 30000;  // The flags of 16 bits lie above it.
  std::vector<Tile> tiles;
  if (std::ssize(pixels) != std::int64_t{panel.width} * panel.height) return tiles;
  const int side = std::max(4, static_cast<int>(std::sqrt(static_cast<double>(pixels.size()) / usual_tiles)));
  std::vector<double> values;
  for (int y = 0; y + side <= panel.height; y += side) {
    for (int x = 0; x + side <= panel.width; x += side) {
      values.clear();
      for (int row = y; row < y + side; ++row) {
        for (const std::int32_t value : pixels.subspan(std::size_t{1} * row * panel.width + x, side)) {
          if (value >= panel.trusted_min && value <= max_background) values.push_back(value - panel.pedestal);
        }
      }
      if (const std::optional<double> mean = background_of(values, std::size_t{1} * side * side))
        tiles.push_back({x + side / 2.0, y + side / 2.0, *mean});
    }
  }
  return tiles;
}

struct Sample {
  double cosine;    // Of 2θ.
  double response;  // The solid angle times the polarisation factor.
  double mean;
};

/// Of the roots of the tiles' means about a function of 2θ alone. The worst are left out, for shadows and gaps.
double scatter_of(std::vector<Sample> samples, std::size_t rings) {
  constexpr double kept_share = 0.8;
  std::ranges::sort(samples, {}, &Sample::cosine);
  const auto level_of = [](const Sample& sample) { return sample.mean / sample.response; };
  std::vector<double> misses;
  for (std::size_t i = 0; i < rings; ++i) {
    const std::span ring(samples.data() + i * samples.size() / rings,
                         samples.data() + (i + 1) * samples.size() / rings);
    const auto middle = ring.begin() + std::ssize(ring) / 2;
    std::ranges::nth_element(ring, middle, {}, level_of);
    for (const Sample& sample : ring)
      misses.push_back(std::abs(std::sqrt(sample.mean) - std::sqrt(level_of(*middle) * sample.response)));
  }
  const auto end = misses.begin() + static_cast<std::ptrdiff_t>(kept_share * static_cast<double>(misses.size()));
  std::ranges::nth_element(misses, end);
  return std::reduce(misses.begin(), end);
}

struct Reading {
  GeometryOverrides overrides;
  HeaderGeometry geometry;
  double scatter = 0;

  void judge(std::span<const Tile> tiles) {
    constexpr std::size_t tiles_in_ring = 50;
    const model::Panel& panel = geometry.detector.panels[0];
    model::Beam beam = geometry.beam;
    overrides.apply(beam);
    const bragg::BeamGeometry polarized = bragg::to_geometry(beam);
    std::vector<Sample> samples;
    for (const Tile& tile : tiles) {
      const Vec3 place = panel.position(tile.x, tile.y), ray = unit(place);
      const double solid_angle = std::pow(panel.distance() / length(place), 3);
      samples.push_back({dot(ray, beam.direction), solid_angle * bragg::polarization(polarized, ray), tile.mean});
    }
    scatter = scatter_of(std::move(samples), tiles.size() / tiles_in_ring);
  }
};

/// The ways to read one file's header that place the detector differently, the usual ones first.
class Readings {
 public:
  Readings(const FrameFile& file, const GeometryOverrides& given) : file_(file) {
    if (!file.master) header_ = read_image_header(file.path);
    add_centre_orders(given);
    if (!all.empty() || given.two_theta_axis) return;
    needs_arm = true;
    GeometryOverrides with_arm = given;
    with_arm.arm = GeometryOverrides::Arm::is_not_there;
    add_centre_orders(with_arm);
    if (all.empty()) return;  // Something else is wrong with it.
    for (const auto arm : {GeometryOverrides::Arm::turns_beam_centre, GeometryOverrides::Arm::leaves_beam_centre}) {
      for (const Vec3& axis : {Vec3{1, 0, 0}, Vec3{-1, 0, 0}, Vec3{0, 1, 0}, Vec3{0, -1, 0}}) {
        with_arm.arm = arm;
        with_arm.two_theta_axis = axis;
        add_centre_orders(with_arm);
      }
    }
  }

  /// Nothing if the frame does not tell.
  const Reading* best_for(std::span<const std::int32_t> pixels) {
    constexpr std::size_t min_tiles = 500;
    constexpr double max_scatter_on_its_side = 0.97;
    const std::vector<Tile> tiles = tiles_of(pixels, all[0].geometry.detector.panels[0]);
    if (tiles.size() < min_tiles) return nullptr;
    std::vector<double> scatters;
    for (Reading& reading : all) {
      reading.overrides.is_on_its_side = false;
      reading.judge(tiles);
      if (needs_arm) {  // An arm reaches angles at which the plane of polarisation matters most, and shows best.
        Reading on_its_side = reading;
        on_its_side.overrides.is_on_its_side = true;
        on_its_side.judge(tiles);
        if (on_its_side.scatter < max_scatter_on_its_side * reading.scatter) reading = on_its_side;
      }
      scatters.push_back(reading.scatter);
    }
    std::ranges::sort(scatters);
    std::vector<Sample> flat;
    flat.reserve(tiles.size());
    for (const Tile& tile : tiles) flat.push_back({0, 1, tile.mean});
    const double rival = std::min(needs_arm ? scatters[scatters.size() / 2] : all[0].scatter, scatter_of(flat, 1));
    const Reading& best = *std::ranges::min_element(all, {}, &Reading::scatter);
    return best.scatter < max_relative_scatter * rival ? &best : nullptr;
  }

  /// Whether the arm moves the beam by less than indexing searches.
  bool has_slight_arm() const {
    constexpr double max_shift = 20;  // Pixels.
    const model::Panel& unturned = all[0].geometry.detector.panels[0];
    return std::ranges::all_of(all, [&](const Reading& own) {
      const Vec3 turn = own.geometry.detector.panels[0].normal() - unturned.normal();
      return length(turn) * unturned.distance() < max_shift * unturned.pixel_fast;
    });
  }

  std::vector<Reading> all;
  bool needs_arm = false;

 private:
  void add_centre_orders(GeometryOverrides overrides) {
    for (; overrides.centre_order < GeometryOverrides::centre_orders; ++overrides.centre_order) {
      std::optional<HeaderGeometry> geometry = read(overrides);
      if (!geometry) return;
      const auto is_same = [&](const Reading& other) { return !differ(other.geometry.detector, geometry->detector); };
      if (std::ranges::none_of(all, is_same)) all.push_back({overrides, *std::move(geometry)});
      if (!header_ || !header_->has_open_centre_order()) return;
    }
  }

  std::optional<HeaderGeometry> read(const GeometryOverrides& overrides) const try {
    std::optional<HeaderGeometry> geometry =
        header_ ? header_->geometry(overrides) : FrameFile(file_.path, overrides).header_geometry(0, overrides);
    if (geometry) overrides.apply(geometry->detector, geometry->beam);
    return geometry;
  } catch (const InputError&) {
    return std::nullopt;
  }

  const FrameFile& file_;
  std::unique_ptr<const ImageHeader> header_;
};

std::string describe(const Reading& reading, bool has_arm) {
  const model::Panel& panel = reading.geometry.detector.panels[0];
  const Vec3 beam = reading.geometry.beam.direction;
  const Vec3 centre = dot(panel.origin, panel.normal()) / dot(beam, panel.normal()) * beam - panel.origin;
  const std::string place = fmt::format("the beam at {:.1f},{:.1f}", dot(centre, panel.fast) / panel.pixel_fast,
                                        dot(centre, panel.slow) / panel.pixel_slow);
  const std::optional<Vec3>& axis = reading.overrides.two_theta_axis;
  if (!has_arm) return place + ", so the header has its beam centre in another order";
  if (!axis) return "that two_theta has not turned the detector";
  return fmt::format("the detector turned by two_theta about {:g},{:g},{:g}{}", axis->x, axis->y, axis->z,
                     reading.overrides.is_on_its_side ? ", and the beam polarised along its slow axis" : "");
}

/// The first frames may be dark.
const Reading* best_on_frames(Readings& readings, std::span<const FrameFile> files) {
  constexpr std::size_t max_frames_tried = 3;
  for (std::size_t i = 0; i < max_frames_tried; ++i) {
    const FrameFile& file = files[files[0].master ? 0 : std::min(i, files.size() - 1)];
    if (file.series != files[0].series) break;
    if (const Reading* best = readings.best_for(file.pixels(i))) return best;
    if (!readings.needs_arm) break;
  }
  return readings.needs_arm && readings.has_slight_arm() ? readings.all.data() : nullptr;
}

}  // namespace

bool settle_conventions(std::span<const FrameFile> files, GeometryOverrides& overrides,
                        std::vector<std::string>& notes) {
  constexpr std::size_t max_series_tried = 64;
  std::set<std::size_t> tried;
  for (std::size_t i = 0; i < files.size() && tried.size() < max_series_tried; ++i) {
    if ((files[i].master && files[i].master->geometry) || !tried.insert(files[i].series).second) continue;
    try {
      Readings readings(files[i], overrides);
      if (readings.all.size() < (readings.needs_arm ? 1 : 2)) continue;
      const Reading* const best = best_on_frames(readings, files.subspan(i));
      if (best == nullptr) return false;
      const bool is_assumed = best == readings.all.data() && readings.has_slight_arm();
      notes.push_back(fmt::format("{}: {}", files[i].path.string(),
                                  is_assumed
                                      ? "its two_theta has no axis, and is so small that it is left to refinement"
                                      : "its background shows " + describe(*best, readings.needs_arm)));
      overrides = best->overrides;
      return true;
    } catch (const InputError&) {
      continue;  // It is named when its turn comes.
    }
  }
  return false;
}

}  // namespace ewald::io
