#include <algorithm>
#include <cmath>

#include "runtime/bragg/survey/background.hpp"

namespace ewald::bragg {
namespace {

using Range = Masks::ResolutionRange;

/// Å. The first ring of ice, with room for a distance that is 10 % off. A beam stop's edge looks like a ring too.
constexpr double max_ring_d = 4.4;
/// A ring is narrower than twice the larger of these. That of the solvent is several times as wide.
constexpr double max_half_width_q = 0.008, max_half_width_pixels = 5;

/// How far a bin must rise above the baseline: in standard errors, as a share of it, and in photons on a pixel.
struct Rise {
  double sigmas, share, photons;
};
constexpr Rise rise_of_peak{7, 0.15, 0.25}, rise_of_flank{3, 0.05, 0.15}, rise_of_steep_flank{3, 1, 2};

/// The median background in one bin of 2θ.
struct Bin {
  double level = NAN, error = 0, baseline = NAN;

  bool rises_by(const Rise& rise) const {
    return level - baseline > std::max({rise.sigmas * error, rise.share * baseline, rise.photons});
  }
};

std::vector<Bin> radial_profile(const BackgroundMap& map, double step) {
  constexpr std::size_t min_probes = 6, pooled_bins = 50;
  constexpr double error_of_median = 1.2533;  // Over that of the mean.
  std::vector<std::vector<float>> means(static_cast<std::size_t>(map.max_two_theta / step) + 1);
  std::vector<double> readings(means.size());
  for (const BackgroundMap::Tile& tile : map.tiles) {
    if (tile.single.frames == 0) continue;
    const auto bin = static_cast<std::size_t>(tile.two_theta / step);
    means[bin].push_back(tile.single.mean);
    readings[bin] += tile.single.frames;
  }
  std::vector<Bin> bins(means.size());
  std::vector<float> deviations(means.size(), NAN);
  for (std::size_t i = 0; i < bins.size(); ++i) {
    if (means[i].size() < min_probes) continue;
    const RobustLevel level(means[i]);
    bins[i].level = level.median;
    deviations[i] = static_cast<float>(level.deviation);
  }
  for (std::size_t i = 0; i < bins.size(); ++i) {
    if (std::isnan(bins[i].level)) continue;
    // The scatter that the bin would have without a ring is that of most bins about it.
    std::vector<float> about;
    for (std::size_t j = i - std::min(i, pooled_bins); j <= i + pooled_bins && j < bins.size(); ++j) {
      if (!std::isnan(deviations[j])) about.push_back(deviations[j]);
    }
    const auto probes = static_cast<double>(means[i].size());
    const double frames = readings[i] / probes, of_counting = std::sqrt(std::max(bins[i].level, 0.0) / frames);
    const double deviation = std::max(RobustLevel(about).median, of_counting), of_whole_counts = 0.3 / frames;
    bins[i].error = std::hypot(error_of_median * deviation / std::sqrt(probes), of_whole_counts);
  }
  return bins;
}

/// A morphological opening (Serra, Image Analysis and Mathematical Morphology, 1982): it follows slopes and steps, and
/// cuts off the peaks that are narrower than its window.
void set_baseline(std::vector<Bin>& bins, std::size_t reach) {
  const auto for_window = [&](std::size_t middle, const auto& take) {
    for (std::size_t i = middle - std::min(middle, reach); i <= middle + reach && i < bins.size(); ++i) take(bins[i]);
  };
  for (std::size_t middle = 0; middle < bins.size(); ++middle) {
    double lowest = NAN;
    for_window(middle, [&](const Bin& bin) { lowest = std::fmin(lowest, bin.level); });
    for_window(middle, [&](Bin& bin) { bin.baseline = std::fmax(bin.baseline, lowest); });
  }
}

std::vector<Range> find_powder_rings(const BackgroundMap& map) {
  constexpr double max_bins = 1500;
  const double step = std::max(map.pixel_angle / 2, map.max_two_theta / max_bins);
  std::vector<Bin> bins = radial_profile(map, step);
  const double half_width = std::max(max_half_width_q * map.wavelength, max_half_width_pixels * map.pixel_angle);
  set_baseline(bins, static_cast<std::size_t>(std::ceil(half_width / step)));
  std::vector<Range> rings;
  for (auto peak = static_cast<std::size_t>(map.two_theta_at(max_ring_d) / step) + 1; peak < bins.size(); ++peak) {
    if (!bins[peak].rises_by(rise_of_peak)) continue;
    std::size_t first = peak;
    while (first > 1 && bins[first - 1].rises_by(rise_of_flank)) --first;
    while (peak + 1 < bins.size() && bins[peak + 1].rises_by(rise_of_flank)) ++peak;
    // The next bin's median can miss the foot of a steep flank.
    if (first > 1 && bins[first].rises_by(rise_of_steep_flank)) --first;
    if (peak + 1 < bins.size() && bins[peak].rises_by(rise_of_steep_flank)) ++peak;
    rings.push_back({map.d_at(static_cast<double>(first) * step), map.d_at(static_cast<double>(peak + 1) * step)});
  }
  return rings;
}

/// Ice in large grains, or on a few of the frames, leaves the median alone. It shows as many more spots on each of its
/// first three rings than beside them, which the crystal's own spots do not.
std::vector<Range> find_spotty_ice(const BackgroundMap& map) {
  constexpr std::size_t telling_rings = 3;
  constexpr double min_ratio = 2, min_sigmas = 4;
  struct Tally {
    double probes = 0, with_spot = 0;
  };
  const std::vector<Range> ice = ice_rings();
  std::vector<double> edges;  // Ring i is zone 2i + 1, and its flanks are in the zones beside it.
  for (const Range& ring : ice) {
    edges.push_back(map.two_theta_at(ring.d_max));
    edges.push_back(map.two_theta_at(ring.d_min));
  }
  const double flank = 2 * (edges[1] - edges[0]);
  std::vector<Tally> zones(edges.size() + 1);
  for (const BackgroundMap::Tile& tile : map.tiles) {
    if (tile.single.frames == 0 || tile.two_theta < edges[0] - flank) continue;
    const std::size_t zone = std::ranges::upper_bound(edges, tile.two_theta) - edges.begin();
    const bool is_near = zone % 2 == 1 || (zone > 0 && tile.two_theta < edges[zone - 1] + flank) ||
                         (zone < edges.size() && tile.two_theta > edges[zone] - flank);
    if (!is_near) continue;
    zones[zone].probes += 1;
    zones[zone].with_spot += tile.single.outliers > 0 ? 1 : 0;
  }
  std::vector<Range> rings;
  for (std::size_t i = 0; i < ice.size(); ++i) {
    const Tally &on = zones[2 * i + 1], &inside = zones[2 * i], &outside = zones[2 * i + 2];
    const double weight = on.probes / std::max(inside.probes + outside.probes, 1.0);
    const double expected = weight * (inside.with_spot + outside.with_spot + 1);
    const double sigma = std::sqrt(expected * (1 + weight));
    if (on.with_spot > min_ratio * expected && on.with_spot > expected + min_sigmas * sigma) {
      rings.push_back(ice[i]);
    } else if (i < telling_rings) {
      return {};
    }
  }
  return rings;
}

}  // namespace

std::vector<Range> find_rings(const BackgroundMap& map) {
  std::vector<Range> all = find_powder_rings(map), rings;
  std::ranges::copy(find_spotty_ice(map), std::back_inserter(all));
  std::ranges::sort(all, std::greater{}, &Range::d_max);
  for (const Range& ring : all) {
    if (rings.empty() || ring.d_max < rings.back().d_min) rings.push_back(ring);
    rings.back().d_min = std::min(rings.back().d_min, ring.d_min);
  }
  return rings;
}

}  // namespace ewald::bragg
