// Across a band of parallel sources a peak is a Gaussian in ξ, so the few nodes of the band's own Gauss rule give its
// sum as well as all the sources do.
//
// With ξ scaled to x in [−1, 1], the peak is f = exp(−(k x − u)²). A rule of n nodes is off by at most
// 4 M ρ^(1 − 2n) / (ρ − 1) of the band's weight, where M is the largest |f| on the Bernstein ellipse ρ.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "runtime/diffraction/gauss_rule.hpp"
#include "runtime/diffraction/plan.hpp"

namespace ewald::diffraction {
namespace {

constexpr double tolerance = 1e-12;  // Of the band's own sum at any pixel, as for the kernels' exponential.
/// Rounding in the rule's weights shows in a sum that is a smaller share than this of its weight times its highest f.
constexpr double min_share = 1e-8;
constexpr std::size_t step = 4;  // The kernels take this many at once, and a small change keeps the beam's buffer.
constexpr std::size_t fewest_sources = 3 * step;

/// Sources of equal wavelength become one, and those without weight drop out.
std::vector<Node> distinct_points(std::span<const BandSource> sources) {
  std::vector<Node> points;
  for (const BandSource& source : sources) {
    if (!(source.moments[0] > 0)) continue;
    if (points.empty() || points.back().place != source.offset) points.push_back({source.offset, 0});
    points.back().weight += source.moments[0];
  }
  return points;
}

/// The least that the sum can be, as a share of the weight times the highest f on the band.
double lowest_share(std::span<const Node> points, double k) {
  double total = points[0].weight;
  double lowest = points[0].weight;
  for (std::size_t i = 1; i < points.size(); ++i) {
    const double half_gap = k * (points[i].place - points[i - 1].place) / 2;
    total += points[i].weight;
    lowest = std::min(lowest, std::min(points[i].weight, points[i - 1].weight) * std::exp(-half_gap * half_gap));
  }
  return lowest / total;
}

/// For any peak that comes within `furthest` of the band, in units of k x. The mean wavelength has a pole at
/// x = −`pole`, which the ellipse must keep away from.
double nodes_needed(double k, double furthest, double share, double pole) {
  double fewest = HUGE_VAL;
  for (const double rho : {1.7, 2.2, 3.0, 4.0, 6.0, 10.0, 30.0}) {
    if (rho + 1 / rho > pole) break;
    const double along = k * (rho + 1 / rho) / 2;
    const double across = k * (rho - 1 / rho) / 2;
    // ln M over the highest f on the band is greatest for a peak in the middle, or for the furthest one.
    const double u = k + furthest;
    const double cosine = std::min(1.0, along * u / (along * along + across * across));
    const double miss = along * cosine - u;
    const double outside = across * across * (1 - cosine * cosine) - miss * miss + furthest * furthest;
    const double excess = std::max(across * across, outside) + std::log(4 * rho / ((rho - 1) * tolerance * share));
    fewest = std::min(fewest, excess / (2 * std::log(rho)));
  }
  return fewest;
}

/// The band's nodes, or none if they would not be fewer than its sources. `slope` bounds |dv/dξ|.
std::vector<BandSource> nodes_of(std::span<const BandSource> sources, double slope, double cut) {
  std::vector<Node> points = distinct_points(sources);
  if (points.size() < fewest_sources) return {};
  const double middle = (points.front().place + points.back().place) / 2;
  const double half_width = points.back().place - middle;
  for (Node& point : points) point.place = (point.place - middle) / half_width;
  const double k = std::sqrt(std::numbers::ln2) * slope * half_width;
  const double share = lowest_share(points, k);
  // A band counts as bright by its whole width, which includes sources without weight.
  const double spare = std::sqrt(std::numbers::ln2) * slope * (sources.back().offset - sources.front().offset) - 2 * k;
  const double centre = sources[0].inverse_wavelength - sources[0].offset;
  const double furthest = std::sqrt(std::numbers::ln2 * cut) + spare;
  const double count = step * std::ceil(nodes_needed(k, furthest, share, (centre + middle) / half_width) / step);
  if (!(share >= min_share && count < 0.9 * static_cast<double>(points.size()))) return {};

  std::vector<BandSource> nodes;
  for (const auto [place, weight] : gauss_rule(points, static_cast<std::size_t>(count))) {
    const double offset = middle + place * half_width;
    nodes.push_back({.offset = offset, .moments = {weight}, .inverse_wavelength = centre + offset});
    complete_weights(nodes.back());
  }
  return nodes;
}

}  // namespace

double longest_scattering(const Plan& plan, double at_corners) {
  if (at_corners > 1.4) return 2;  // Past a right angle, a corner need not be the widest.
  double distance = HUGE_VAL;
  for (const PlacedPanel& panel : plan.panels) distance = std::min(distance, std::abs(distance_of(panel)));
  return at_corners + 2 * (plan.settings.layers - 1) * plan.settings.layer_depth / distance;
}

void plan_nodes(Plan& plan, double scattering) {
  Settings& settings = plan.settings;
  const Band* const planned = settings.sections.bands.in(plan.beam.bytes().data());
  const BandSource* const listed = settings.sections.sources.in(plan.beam.bytes().data());
  std::vector<Band> bands(planned, planned + settings.bands);
  std::vector<BandSource> sources(listed, listed + bands.back().first + bands.back().count);
  const double longest = longest_scattering(plan, scattering);
  bool allows_runs = true;
  double longest_band = 0;  // In 1/Å, to either side.
  for (Band& band : bands) {
    allows_runs = allows_runs && band.is_divergent == 0;
    if (band.is_divergent != 0) continue;
    const double scattered = std::min(2.0, longest + length(to_vec3(band.direction) - to_vec3(settings.beam)));
    longest_band = std::max(longest_band, scattered * band.half_width);
    const std::vector<BandSource> nodes =
        nodes_of({listed + band.first, listed + band.first + band.count}, settings.stretch * scattered, settings.cut);
    if (nodes.empty()) continue;
    band.first_node = static_cast<std::int32_t>(sources.size());
    band.nodes = static_cast<std::int32_t>(nodes.size());
    sources.insert(sources.end(), nodes.begin(), nodes.end());
  }
  // Runs pay if a band that passes halfway between two reflections is often bright in both.
  const Vector<double>& sure = settings.sure_offset;
  const bool are_separate = std::min({sure.x, sure.y, sure.z}) >= 0.5 + 1e-9;
  const bool are_short = allows_runs && settings.stretch * longest_band <= widest_band;
  if (are_short && !are_separate && longest_band > 0) settings.bragg_profile = Profile::broad_gaussian;
  // A band must pass no more than two reflections along an axis, and a float must hold a fraction of each index.
  constexpr double largest_index = 1e5;
  const double edge = std::max({settings.edges.x, settings.edges.y, settings.edges.z});
  const double wavenumber = std::ranges::max(bands, {}, &Band::inverse_wavelength).inverse_wavelength;
  plan.has_separate_peaks =
      are_short && are_separate && edge * longest_band < 0.4 && 2 * edge * wavenumber < largest_index;
  plan.beam = {};
  settings.sections.sources = plan.beam.add(sources);
  settings.sections.bands = plan.beam.add(bands);
}

}  // namespace ewald::diffraction
