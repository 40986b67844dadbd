// The tables of the spot path. A reflection's steps that scatter in nearly one direction become one spot in each layer.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/spot_search.hpp"

namespace ewald::diffraction {
namespace {

/// Steps are merged while they scatter within this many σ of the first, which changes a pixel by under 1 % of the top.
constexpr double max_merged_sigmas = 1;
constexpr double min_angular_variance = 1e-14;  // For that test.
constexpr double min_incidence_cosine = 0.01;
constexpr double max_table_bytes = 1 << 30;

/// With its own width as a further variance, such a subpixel gives a pixel to 0.5 % and a spot's sum to 0.03 %.
constexpr double min_sigma_in_subpixels = 0.6;
constexpr double uniform_variance = 1.0 / 12;  // Over a unit interval.
constexpr double max_subpixels = 16;           // A spot that would need more is widened.

struct SubpixelRule {
  int subpixels;
  double added_variance;
};

SubpixelRule subpixels_for(const SpotShape<double>& projected, int stated) {
  constexpr double min_variance = 1e-10;  // Above the rounding of a streak's, in pixels².
  if (stated > 0) return {stated, min_variance};
  const double narrowest =
      std::max((projected.xx + projected.yy) / 2 - std::hypot((projected.xx - projected.yy) / 2, projected.xy), 0.0);
  const double count = std::fmax(std::fmin(std::ceil(min_sigma_in_subpixels / std::sqrt(narrowest)), max_subpixels), 1);
  const double lacking = std::max(std::pow(min_sigma_in_subpixels / count, 2) - narrowest, 0.0);
  return {static_cast<int>(count), uniform_variance / (count * count) + lacking};
}

/// Holds the directions to all points of a panel.
struct PanelCone {
  PanelCone(const Settings& settings, const PlacedPanel& panel) {
    const Vec3 fast = settings.panel_width * settings.pixel_size * to_vec3(panel.fast);
    const Vec3 slow = settings.panel_height * settings.pixel_size * to_vec3(panel.slow);
    const Vec3 depth = settings.layers * settings.layer_depth * to_vec3(panel.normal);
    axis = unit(to_vec3(panel.origin) + 0.5 * (fast + slow));
    for (int i = 0; i < 8; ++i) {
      const Vec3 corner = to_vec3(panel.origin) + (i & 1) * fast + (i >> 1 & 1) * slow + (i >> 2) * depth;
      chord = std::max(chord, length(unit(corner) - axis));
    }
    if (chord > std::numbers::sqrt2) chord = 2;  // Past a right angle, a corner need not be the furthest.
  }

  Vec3 axis;
  double chord = 0;
};

class SpotTables {
 public:
  SpotTables(const Plan& plan, const Shot& shot, const Scene& scene)
      : scene_(scene),
        stated_subpixels_(shot.detector.oversample),
        rays_(scene, scene.pass[0], plan.spot_crystals[0]),
        is_computed_(tile_of(scene, plan.panels.size(), 0, 0), shot.pixels.boxes().empty()) {
    for (int pass = 1; pass < scene.passes; ++pass)
      moving_rays_.emplace_back(scene, scene.pass[pass], plan.spot_crystals[pass]);
    for (const PlacedPanel& panel : plan.panels) cones_.emplace_back(scene, panel);
    for (std::size_t i = 0, listed = shot.pixels.boxes().empty() ? 0 : shot.pixel_count(); i < listed; ++i)
      is_computed_[tile_of(scene, scene.list[i].panel, scene.list[i].fast, scene.list[i].slow)] = true;
  }

  void add_reflection(const Vector<std::int32_t>& index, std::span<const SpotStep> steps) {
    Mat3 precision;
    for (const SpotStep& step : steps) {
      const RayBundle<double> bundle = rays_.scatter(index, step);
      if (!std::isnormal(bundle.weight)) continue;
      const Vec3 direction = to_vec3(bundle.direction);
      if (!bundles_.empty()) {
        const Vec3 offset = direction - to_vec3(bundles_[0].direction);
        const bool is_near = dot(offset, precision * offset) < max_merged_sigmas * max_merged_sigmas;
        if (!is_near || step.line->channel != steps_[0]->line->channel) add_merged(index);
      }
      if (bundles_.empty()) {
        const Mat3 covariance = to_mat3(bundle.covariance) + min_angular_variance * Mat3{};
        precision = inverse(covariance + dot(covariance, Mat3{}) * outer(direction, direction));
      }
      bundles_.push_back(bundle);
      steps_.push_back(&step);
    }
    if (!bundles_.empty()) add_merged(index);
  }

  /// The scene must not be used afterwards, since its crystal moves.
  void finish(Plan& plan) const {
    std::vector<std::uint32_t> starts(is_computed_.size() + 1), numbers(entries_.size());
    for (const TileEntry& entry : entries_) ++starts[entry.tile];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry)
      numbers[--starts[entry->tile]] = entry->spot;

    constexpr double tile_pixels = spot_tile_edge * spot_tile_edge, flops_of_test = 20, flops_of_sample = 60;
    constexpr double jet_factor = 3;
    const double flops =
        flops_of_test * tile_pixels * static_cast<double>(entries_.size()) + flops_of_sample * samples_;
    const double pixels = tile_pixels * static_cast<double>(std::ranges::count(is_computed_, true));
    plan.cost_of_pixel = Cost::of_flops(flops / pixels * (1 + jet_factor * (scene_.passes - 1))) +
                         Cost::of_bytes(sizeof(double) * scene_.passes);
    plan.cost_of_bright_pixel = plan.cost_of_pixel;
    plan.settings.spots = {plan.crystal.add(spots_), plan.crystal.add(moving_spots_), plan.crystal.add(starts),
                           plan.crystal.add(numbers)};
  }

 private:
  struct TileEntry {
    std::uint32_t tile, spot;
  };

  void add_merged(const Vector<std::int32_t>& index) {
    const RayBundle<double> bundle = SpotRays<double>::merge(bundles_);
    const double reach = std::sqrt(max_squared_spot_deviate * dot(to_mat3(bundle.covariance), Mat3{}));
    moving_bundles_.clear();
    for (std::uint32_t panel = 0; panel < cones_.size(); ++panel) {
      const bool is_near = length(to_vec3(bundle.direction) - cones_[panel].axis) < cones_[panel].chord + reach;
      if (!is_near || scalar::dot(bundle.direction, scene_.panel[panel].normal) < min_incidence_cosine) continue;
      for (int layer = 0; layer < scene_.layers; ++layer) add_spot(index, bundle, panel, layer);
    }
    bundles_.clear();
    steps_.clear();
  }

  void add_spot(const Vector<std::int32_t>& index, const RayBundle<double>& bundle, std::uint32_t panel, int layer) {
    const SpotShape<double> projected = rays_.project(bundle, scene_.panel[panel], layer);
    const auto [subpixels, added_variance] = subpixels_for(projected, stated_subpixels_);
    const SpotShape<double> shape = SpotRays<double>::sample(projected, subpixels, added_variance);
    const std::int32_t row = scalar::row_at(scene_, index), channel = steps_[0]->line->channel;
    const Spot spot{
        .shape = shape,
        .ridge_slope = -shape.xy / shape.xx,
        .y_precision = 1 / (projected.yy + added_variance),
        .scale = scalar::scale_factor_of(scene_, row, channel),
        .wavelength = bundle.wavelength,
        .index = index,
        .key = row < scene_.box.rows ? static_cast<std::int32_t>(std::int64_t{channel} * scene_.box.rows + row) : -1,
        .subpixels = subpixels};
    if (!enter_in_tiles(spot, panel)) return;
    spots_.push_back(spot);
    samples_ += pi * max_squared_spot_deviate / std::sqrt(shape.xx * spot.y_precision) * subpixels * subpixels;

    if (moving_bundles_.empty()) differentiate_bundle(index);
    for (std::size_t i = 0; i < moving_rays_.size(); ++i) {
      const SpotShape<Dual> moving = moving_rays_[i].project(moving_bundles_[i], scene_.panel[panel], layer);
      moving_spots_.push_back({SpotRays<Dual>::sample(moving, subpixels, added_variance)});
    }
    if (std::span(spots_).size_bytes() + std::span(moving_spots_).size_bytes() + std::span(entries_).size_bytes() >
        max_table_bytes) {
      refuse("mosaic",
             "the spots of a continuous one take over 1 GiB here; give d_min_A, shoeboxes or fewer "
             "derivatives, or state the blocks");
    }
  }

  void differentiate_bundle(const Vector<std::int32_t>& index) {
    std::vector<RayBundle<Dual>> parts;
    for (const SpotRays<Dual>& rays : moving_rays_) {
      parts.clear();
      for (const SpotStep* step : steps_) parts.push_back(rays.scatter(index, *step));
      moving_bundles_.push_back(SpotRays<Dual>::merge(parts));
    }
  }

  /// As the next spot. Returns whether it reaches any tile with a computed pixel.
  bool enter_in_tiles(const Spot& spot, std::uint32_t panel) {
    const SpotShape<double>& shape = spot.shape;
    const double reach_y = std::sqrt(max_squared_spot_deviate / spot.y_precision);
    const double reach_x = std::sqrt(max_squared_spot_deviate / shape.xx);
    const auto each_tile = [](double from, double to, std::uint32_t size, const auto& visit) {
      if (!(from < size && to >= 0)) return;
      const auto first = static_cast<std::uint32_t>(std::max(from, 0.0)) / spot_tile_edge * spot_tile_edge;
      for (std::uint32_t edge = first; edge < size && edge <= to; edge += spot_tile_edge) visit(edge);
    };
    const std::size_t before = entries_.size();
    each_tile(shape.y - reach_y, shape.y + reach_y, scene_.panel_height, [&](std::uint32_t slow) {
      const double top = spot.ridge_slope * std::max(slow - shape.y, -reach_y);
      const double bottom = spot.ridge_slope * std::min(slow + spot_tile_edge - shape.y, reach_y);
      each_tile(shape.x + std::min(top, bottom) - reach_x, shape.x + std::max(top, bottom) + reach_x,
                scene_.panel_width, [&](std::uint32_t fast) {
                  const std::uint32_t tile = tile_of(scene_, panel, fast, slow);
                  if (is_computed_[tile]) entries_.push_back({tile, static_cast<std::uint32_t>(spots_.size())});
                });
    });
    return entries_.size() > before;
  }

  const Scene& scene_;
  int stated_subpixels_;
  SpotRays<double> rays_;
  std::vector<SpotRays<Dual>> moving_rays_;
  std::vector<PanelCone> cones_;
  std::vector<bool> is_computed_;  // For each tile.

  // What is being merged, and its derivatives once a spot needs them.
  std::vector<const SpotStep*> steps_;
  std::vector<RayBundle<double>> bundles_;
  std::vector<RayBundle<Dual>> moving_bundles_;

  std::vector<Spot> spots_;
  std::vector<MovingSpot> moving_spots_;
  std::vector<TileEntry> entries_;
  double samples_ = 0;
};

}  // namespace

bool takes_spot_path(const Shot& shot, const Request& request) {
  return shot.mosaic && shot.mosaic->is_continuous && shot.crystal.shape != Shape::square && !shot.diffuse &&
         !request.general_path_only && !request.log_scale_derivative;
}

void plan_spots(Plan& plan, const Shot& shot, double scattering) {
  const Scene scene = host_scene(plan, shot);
  SpotTables tables(plan, shot, scene);
  if (!shot.structure_factors.state()->values.values.empty()) {
    each_reflection(shot, scene, plan.spot_crystals[0], scattering,
                    [&](const Vector<std::int32_t>& index, std::span<const SpotStep> steps) {
                      tables.add_reflection(index, steps);
                    });
  }
  tables.finish(plan);
}

}  // namespace ewald::diffraction
